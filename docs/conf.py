"""Sphinx's settings for `make docs`."""

import re
from typing import Any

import dask_dimred

project = "dask_dimred"
release = dask_dimred.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
# The docstrings put code between single backticks, as the pages do.
default_role = "code"
smartquotes = False  # it would turn a flag's two hyphens into a dash

templates_path = ["templates"]
exclude_patterns = ["templates"]
autodoc_typehints = "none"
numpydoc_show_class_members = False


def _is_borrowed(_: Any, kind: str, name: str, member: Any, *__: Any) -> bool | None:
    """Leave out scikit-learn's own methods, whose docstrings link into its manual."""
    borrowed = (getattr(member, "__module__", None) or "").startswith("sklearn")
    return True if borrowed or re.fullmatch(r"set_\w+_request", name) else None


def _spell_attributes(*arguments: Any) -> None:
    """Keep a name such as n_components_ from being read as a link where it gives a shape."""
    lines = arguments[-1]
    for at, line in enumerate(lines):
        lines[at] = re.sub(r"shape \([^)`]*\)", lambda found: found[0].replace("_", r"\_"), line)


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _is_borrowed)
    app.connect("autodoc-process-docstring", _spell_attributes, priority=900)
