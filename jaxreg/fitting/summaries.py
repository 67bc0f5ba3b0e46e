"""One summary, laid out as text for a terminal or as HTML for a notebook."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_ROWS = 20
_MAX_COLUMNS = 6


class Summary(NamedTuple):
    title: str
    header: Sequence[Any] = ()  # names the columns after the first
    rows: Sequence[Sequence[Any]] = ()  # each starts with its label
    footer: str = ""

    def as_text(self) -> str:
        table = self._cells()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            f"  {row[0]:<{widths[0]}}"
            + "".join(f"  {cell:>{w}}" for cell, w in zip(row[1:], widths[1:], strict=True))
            for row in table
        ]
        return "\n".join([self.title, *lines, *[f"  {self.footer}"] * bool(self.footer)])

    def as_html(self) -> str:
        title = html.escape(self.title).replace("\n", "<br>")
        lines = [f"<p><strong>{title}</strong></p>", "<table>"]
        for i, (label, *cells) in enumerate(self._cells()):
            tag = "th" if self.header and i == 0 else "td"
            values = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            lines.append(f"<tr><th>{html.escape(label)}</th>{values}</tr>")
        footer = [f"<p>{html.escape(self.footer)}</p>"] * bool(self.footer)
        return "\n".join([*lines, "</table>", *footer])

    def _cells(self) -> list[list[str]]:
        rows = [["", *self.header]] * bool(self.header) + [list(row) for row in self.rows]
        return [
            [_cell(value) for value in row[: _MAX_COLUMNS + 1]]
            + ["..."] * (len(row) > _MAX_COLUMNS + 1)
            for row in rows
        ]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    # A line break or a terminal escape in a column's name must not reach the screen.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class Summarized:
    """Prints its `_summary` in both places."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()
