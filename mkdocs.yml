# Read by Zensical, the successor of Material for MkDocs.
site_name: jaxreg
site_description: Fast, differentiable regularized regression in JAX

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              # One entry may describe several parameters. The tests check them.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - quickstart.md
  - Guide:
      - objective.md
      - penalties.md
      - losses.md
      - choosing-lambda.md
      - batches.md
      - derivatives.md
      - tuning.md
      - minimize.md
      - estimators.md
      - diagnostics.md
      - examples.md
      - devices.md
      - extending.md
  - How it works:
      - accuracy.md
      - algorithms.md
      - performance.md
      - architecture.md
  - Reference:
      - reference/fitting.md
      - reference/cross-validation.md
      - reference/penalties.md
      - reference/losses.md
      - reference/solvers.md
      - reference/tuning.md
      - reference/minimization.md
      - reference/diagnostics.md
      - reference/estimators.md
      - reference/plots.md
      - reference/extending.md
      - reference/types.md
