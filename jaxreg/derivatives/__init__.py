"""The one derivative rule, for every solver."""
