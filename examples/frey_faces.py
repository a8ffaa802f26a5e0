"""Lay out frames of one face by pose and expression. Draws frey-faces.png.

Give it a Zarr store with the 1,965 x 28 x 20 Frey faces, which Sam Roweis published.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import dask_dimred as ddr

ROWS, COLUMNS, HEIGHT, WIDTH = 12, 30, 28, 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
X = ddr.open_matrix(parser.parse_args().store)

# Faces vary in more than two ways, so a picture of two components leaves much residual variance.
model = ddr.Isomap(n_neighbors=12, random_state=0)
Z = model.fit_transform(X).compute()
print(f"Residual variance in two dimensions: {model.residual_variances_[-1]:.2f}")

# Each cell of a grid shows one of the frames that fall in it.
cells = np.rint((Z - Z.min(axis=0)) / np.ptp(Z, axis=0) * [COLUMNS - 1, ROWS - 1]).astype(int)
cells, shown = np.unique(cells, axis=0, return_index=True)
sheet = np.full((ROWS, HEIGHT, COLUMNS, WIDTH), 255)
sheet[cells[:, 1], :, cells[:, 0]] = X[shown].compute().reshape(-1, HEIGHT, WIDTH)

figure = Figure(figsize=(COLUMNS * WIDTH / 100, ROWS * HEIGHT / 100))
axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
axes.imshow(sheet.reshape(ROWS * HEIGHT, -1), cmap="gray")
figure.savefig("frey-faces.png", dpi=150)
