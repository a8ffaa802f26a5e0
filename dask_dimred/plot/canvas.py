"""What the pictures share: where they are drawn, and how users' text gets into them."""

from functools import partial
from typing import Any

from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError, optional

_LONGEST_TEXT = 40


def library(module: str) -> Any:
    return optional(f"matplotlib.{module}", "plot", "Drawing")


def _release(figure: Any, **_: Any) -> None:
    library("pyplot").close(figure)


def new_figure(width: float, height: float) -> Any:
    """Give a figure that a notebook shows once, also if it is the value of a cell.

    The notebook would show it as that value, and again with all open figures when the cell ends.
    It asks a value for `_repr_mimebundle_` first, and goes on to the picture if that gives nothing.
    """
    pyplot = library("pyplot")
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    if "inline" in pyplot.get_backend():
        figure._repr_mimebundle_ = partial(_release, figure)
    return figure


def axes_for(ax: Any) -> Any:
    return library("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def plain(value: object) -> str:
    """Give a label that Matplotlib shows as it is. It would take dollar signs for a formula."""
    text = "".join(each if each.isprintable() else " " for each in str(value))
    text = text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
    return text.replace("$", r"\$")


def fitted(model: Any, what: str, *names: str) -> tuple[str, Any]:
    """Give the first of some attributes that a model, or the last step of a pipeline, has."""
    last = steps_of(model)[-1]
    for name in names:
        if hasattr(last, name):
            return name, getattr(last, name)
    raise InputError(
        f"This {type(last).__name__} has no {what}. Give a fitted model with {' or '.join(names)}."
    )
