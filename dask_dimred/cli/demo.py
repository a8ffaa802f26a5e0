"""`example` writes a small data set, and `demo` reduces and draws the handwritten digits."""

import importlib.util
import logging
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from dask_dimred.cli import commands
from dask_dimred.cli.job import Job
from dask_dimred.cli.options import parse
from dask_dimred.cli.summary import Summary
from dask_dimred.errors import InputError
from dask_dimred.examples.making import make_example
from dask_dimred.io import open_labels, open_matrix
from dask_dimred.numerics.blocks import Array
from dask_dimred.persistence.models import load_model

logger = logging.getLogger(__name__)


def _draw(scores: Array, digits: Array, model: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.2), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(5, 2))[0]
    ratios = model.explained_variance_ratio_

    axes = left.subplots()
    for digit in range(10):
        own = scores[digits == digit, :2]
        axes.scatter(*own.T, s=9, color=f"C{digit}", alpha=0.7, linewidths=0)
        badge = {"boxstyle": "circle", "facecolor": "white", "edgecolor": f"C{digit}"}
        axes.text(*np.median(own, axis=0), str(digit), weight="bold", ha="center", bbox=badge)
    axes.set_xlabel(f"Component 1 ({ratios[0]:.1%} of the variance)")
    axes.set_ylabel(f"Component 2 ({ratios[1]:.1%})")
    left.suptitle(f"{len(scores):,} handwritten digits, from 64 pixels to 2 numbers")

    for index, panel in enumerate(np.ravel(right.subplots(3, 2))):
        panel.imshow(model.components_[index].reshape(8, 8), cmap="RdBu_r", vmin=-0.4, vmax=0.4)
        panel.set_title(f"{index + 1}: {ratios[index]:.1%}", fontsize="medium")
        panel.set(xticks=[], yticks=[])
    right.suptitle("The leading components")
    figure.savefig(path, dpi=100)


def example(job: Job, summary: Summary) -> None:
    assert job.example is not None
    path = make_example(job.example, job.output.store or "", seed=job.seed)
    summary.lines.append(f"The example {job.example!r} is in {path}")


def demo(job: Job, summary: Summary) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("The demo draws with matplotlib. Install this package's extra 'plot'.")
    folder = Path(job.output.store or ".").expanduser().resolve()
    images, embedding, model = (str(folder / f"{name}.zarr") for name in ("digits", "out", "pca"))
    if not Path(images).exists():
        make_example("digits", images)

    line = ["reduce", images, embedding, "--n-components", "10", "--model", model]
    line += ["--workers", "2", "--overwrite"]
    logger.info("Running: dask-dimred %s", shlex.join(line))
    commands.run(parse(line), summary)

    picture = folder / "digits.png"
    digits = open_labels(images, "digit").compute()
    _draw(open_matrix(embedding).compute(), digits, load_model(model), picture)
    summary.lines.append(f"Drew {picture}")
