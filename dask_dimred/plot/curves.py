"""Curves over the number of components."""

from typing import Any

import numpy as np

from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError
from dask_dimred.plot.canvas import axes_for, fitted, library

_RATIO = "explained_variance_ratio_"


def _counted(ax: Any, across: str, up: str, *, shares: bool) -> Any:
    ticker = library("ticker")
    ax.set(xlabel=across, ylabel=up)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    if shares:
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.grid(axis="y", alpha=0.3)
    return ax


def spectrum(model: Any, *, ax: Any = None) -> Any:
    """Draw each component's share of the variance and their running sum, or else its eigenvalue.

    A PCA's shares have North's sampling errors as bars, which assume independent samples. Modes
    whose bars overlap may be mixed with one another. Rotated modes have no such bars.

    Parameters
    ----------
    model : fitted PCA, SVD, LDA or nonlinear method, or a Pipeline that ends in one
    ax : Matplotlib axes, optional
        By default those of a new figure.

    Returns
    -------
    Matplotlib axes
    """
    name, values = fitted(model, "spectrum", _RATIO, "eigenvalues_")
    ax, numbers = axes_for(ax), np.arange(1, len(values) + 1)
    ax.bar(numbers, values, label="Each")
    if name != _RATIO:
        return _counted(ax, "Component", "Eigenvalue", shares=False)
    ax.plot(numbers, values.cumsum(), "C1.-", label="Together")
    last = steps_of(model)[-1]
    errors = getattr(last, "explained_variance_error_", None)
    if errors is not None and last.rotation is None:
        variances = np.where(last.explained_variance_ > 0, last.explained_variance_, 1)
        style = {"fmt": "none", "ecolor": "k", "elinewidth": 1, "capsize": 3 * (len(values) < 30)}
        ax.errorbar(numbers, values, values * errors / variances, label="Sampling error", **style)
    ax.legend(loc="center right")
    return _counted(ax, "Component", "Share of the variance", shares=True)


def residual_variance(model: Any, *, ax: Any = None) -> Any:
    """Draw what 1, 2, ... components leave unexplained. It levels off at the data's dimension.

    Parameters
    ----------
    model : fitted Isomap, PCA, SVD or LDA, or a Pipeline that ends in one
    ax : Matplotlib axes, optional

    Returns
    -------
    Matplotlib axes
    """
    name, values = fitted(model, "residual variance", "residual_variances_", _RATIO)
    left = (1 - values.cumsum()).clip(0) if name == _RATIO else values
    ax = axes_for(ax)
    ax.plot(np.arange(1, len(left) + 1), left, "o-", clip_on=False)
    ax.set_ylim(bottom=0)
    return _counted(ax, "Components", "Residual variance", shares=True)


def selection(result: Any, *, ax: Any = None) -> Any:
    """Draw the score of each candidate, with its spread over the folds, and ring the chosen one.

    Parameters
    ----------
    result : what `select_n_components` gave
    ax : Matplotlib axes, optional

    Returns
    -------
    Matplotlib axes
    """
    if not hasattr(result, "neighbor_candidates"):
        raise InputError(f"This is a {type(result).__name__}. Give what select_n_components gave.")
    ax, counts = axes_for(ax), result.neighbor_candidates.tolist() or [None]
    for k, mean, spread in zip(counts, result.mean_scores.T, result.std_scores.T, strict=True):
        (line,) = ax.plot(result.candidates, mean, ".-", label=k and f"{k} neighbour(s)")
        ax.fill_between(
            result.candidates, mean - spread, mean + spread, color=line.get_color(), alpha=0.15
        )
        if k == result.n_neighbors:
            best = mean[result.candidates == result.n_components]
            ax.plot([result.n_components], best, "ko", ms=12, mfc="none", label="Chosen")
    ax.legend()
    return _counted(ax, "Components", "Accuracy" if counts[0] else "Variance kept", shares=True)
