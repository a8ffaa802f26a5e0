"""PCA flattens a Swiss roll onto itself, where Isomap and LLE unroll it. Draws swiss-roll.png."""

import dask.array as da
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll

import dask_dimred as ddr

rows, turn = make_swiss_roll(10_000, random_state=0)
X = da.from_array(rows, chunks=(2500, 3))
search = ddr.NearestNeighbors(random_state=0).fit(X)

isomap = ddr.Isomap(n_neighbors=10, random_state=0)
lle = ddr.LocallyLinearEmbedding(n_neighbors=12, method="modified", random_state=0)
embeddings = {
    "PCA": ddr.PCA(2).fit_transform(X).compute(),
    "Isomap": isomap.fit_transform(X, neighbors=search).compute(),
    "Modified LLE": lle.fit_transform(X, neighbors=search).compute(),
}

figure = Figure(figsize=(10, 2.7), layout="constrained")
roll = figure.add_subplot(1, 4, 1, projection="3d", elev=12, azim=-72, title="The roll")
roll.scatter(*rows.T, c=turn, s=1)
roll.set_axis_off()
for at, (name, Z) in enumerate(embeddings.items(), 2):
    figure.add_subplot(1, 4, at, title=name, xticks=[], yticks=[]).scatter(*Z.T, c=turn, s=1)
    order = np.max([abs(spearmanr(component, turn).statistic) for component in Z.T])
    print(f"{name} follows the roll with a rank correlation of {order:.2f}")
figure.savefig("swiss-roll.png", dpi=90)
