"""No line parts two concentric circles until kernel PCA has mapped them. Draws circles.png."""

import dask.array as da
from matplotlib.figure import Figure
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression

import dask_dimred as ddr

rows, inner = make_circles(20_000, factor=0.3, noise=0.05, random_state=0)
model = ddr.KernelPCA(2, kernel="rbf", gamma=2.5, n_landmarks=300, random_state=0)
Z = model.fit_transform(da.from_array(rows, chunks=(5000, 2))).compute()

figure = Figure(figsize=(6, 3), layout="constrained")
for axes, name, points in zip(
    figure.subplots(1, 2), ("Rows", "Kernel PCA"), (rows, Z), strict=True
):
    axes.scatter(*points.T, c=inner, s=1, cmap="coolwarm")
    axes.set(title=name, xticks=[], yticks=[])
    print(
        f"{name}: a line parts {LogisticRegression().fit(points, inner).score(points, inner):.0%}"
    )
figure.savefig("circles.png", dpi=90)
