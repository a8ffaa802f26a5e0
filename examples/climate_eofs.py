"""The leading patterns of a monthly field's anomalies, and their time series. Draws eofs.png.

Give it a store that xarray wrote, with a variable on (time, lat, lon). Land may be missing.
"""

import argparse

from matplotlib.figure import Figure

import dask_dimred as ddr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("variable")
arguments = parser.parse_args()

X = ddr.open_matrix(arguments.store, arguments.variable, climatology="monthly", weights="coslat")
pca = ddr.PCA(n_components=3).fit(X)
ddr.write_embedding(pca.transform(X), "eofs.zarr", model=pca, overwrite=True)

modes = ddr.to_xarray(pca, X).compute()
figure = Figure(figsize=(11, 6), layout="constrained")
for number, (left, right) in enumerate(figure.subplots(3, 2, width_ratios=(3, 2))):
    mode = modes.isel(component=number)
    mode["components"].plot(ax=left, center=0, add_colorbar=False)
    mode["embedding"].plot(ax=right)
    left.set_title(f"EOF {number + 1}: {mode['explained_variance_ratio']:.1%} of the variance")
    print(left.get_title())
figure.savefig("eofs.png", dpi=100)
