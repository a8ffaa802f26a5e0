"""What UMAP's parameters do to scikit-learn's digits, and what its picture does not show."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import dask_dimred as ddr


def draw(ax: plt.Axes, points: np.ndarray, labels: np.ndarray, title: str) -> None:
    ax.scatter(*points.T, c=labels, s=2, linewidths=0, cmap="tab10", vmin=0, vmax=10)
    ax.set(title=title, xticks=[], yticks=[])
    ax.set_aspect("equal", "datalim")


X, digits = load_digits(return_X_y=True)
figure, axes = plt.subplots(2, 3, figsize=(9, 6), layout="constrained")
tried = {"n_neighbors": (5, 15, 100), "min_dist": (0.0, 0.3, 0.9)}
for row, (name, values) in zip(axes, tried.items(), strict=True):
    for ax, value in zip(row, values, strict=True):
        model = ddr.UMAP(random_state=0, **{name: value})
        draw(ax, model.fit_transform(X), digits, f"{name}={value}")
figure.savefig("umap-parameters.png", dpi=90)

# A tight cloud, a wide one beside it, and a third far away.
clouds = np.repeat([0, 1, 2], 600)
centres, widths = np.array([[0, 0], [14, 0], [70, 0]]), np.array([[0.3], [3], [1]])
X = centres[clouds] + widths[clouds] * np.random.default_rng(0).normal(size=(1800, 2))
figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
draw(axes[0], X, clouds, "The data")
draw(axes[1], ddr.UMAP(random_state=0).fit_transform(X), clouds, "Their UMAP")
figure.savefig("umap-distortion.png", dpi=90)
print("Drew umap-parameters.png and umap-distortion.png")
