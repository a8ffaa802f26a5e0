"""The pictures of a report, as SVG in which the browser sets the text."""

import base64
import io
import warnings
from collections.abc import Iterator
from typing import Any

from dask_dimred import plot
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.io.axes import maps_of
from dask_dimred.methods import method_of
from dask_dimred.plot.canvas import library


def _figure(width: float, height: float) -> Any:
    return library("figure").Figure(figsize=(width, height), layout="constrained")


def _as_url(figure: Any) -> str:
    file = io.BytesIO()
    with (
        library("style").context({"svg.fonttype": "none", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="svg", dpi=150, metadata={"Creator": None, "Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def pictures(model: Any, Z: Any, labels: Any) -> Iterator[tuple[str, str]]:
    """Yield the caption and the data URL of each picture that there is something to show in."""
    if Z is not None:
        figure = _figure(9, 5.5)
        plot.embedding(Z, labels, components=(0, min(1, Z.shape[1] - 1)), ax=figure.subplots())
        yield "The embedding", _as_url(figure)
    steps = steps_of(model)
    methods = list(map(method_of, steps))
    for step, method in zip(steps, methods, strict=True):
        if method.curves:
            figure = _figure(9, 3)
            for at, curve in enumerate(method.curves, 1):
                getattr(plot, curve)(step, ax=figure.add_subplot(1, 2, at))
            yield f"The spectrum of {type(step).__name__}", _as_url(figure)
    # Only the first reducer has components over the features of the input.
    first = next((at for at, method in enumerate(methods) if not method.keeps_features), None)
    if first is not None and (maps := maps_of(head := model[: first + 1] if steps[1:] else model)):
        shown = min(3 if maps.features.variables else 6, len(maps.values))
        rows = shown if maps.features.variables else 1 + (shown > 3)
        figure = plot.components(head, shown, figure=_figure(9, 2.4 * rows))
        yield f"The leading components of {type(steps[first]).__name__}", _as_url(figure)
