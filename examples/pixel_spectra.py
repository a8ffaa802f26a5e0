"""Show an image of many channels in three colours, with each pixel as a sample. Draws pixels.png.

The image is a simulated OME-Zarr: three dyes with overlapping spectra, in 24 noisy channels.
"""

import numpy as np
import zarr
from matplotlib.image import imsave

import dask_dimred as ddr

rng = np.random.default_rng(0)
y, x = np.ogrid[:256, :256]
dyes = np.stack([np.sin(y / size + x / 30) * np.cos(x / size) > 0.4 for size in (7, 13, 23)])
spectra = np.exp(-(((np.arange(24)[:, None] - [7, 12, 17]) / 5) ** 2))
image = rng.poisson(2 + 40 * np.tensordot(spectra, dyes, 1)).astype(np.uint16)

pyramid = {"axes": [{"name": name} for name in "cyx"], "datasets": [{"path": "0"}]}
attributes = {"ome": {"version": "0.5", "multiscales": [pyramid]}}
root = zarr.create_group("dyes.zarr", attributes=attributes, overwrite=True)
root.create_array("0", data=image, chunks=(24, 64, 256))

X = ddr.open_matrix("dyes.zarr", sample_dims=["y", "x"])  # 65,536 pixels x 24 channels
pca = ddr.PCA(n_components=3, whiten=True).fit(X)
ddr.write_embedding(pca.transform(X), "pixels.zarr", overwrite=True)

colours = zarr.open_array("pixels.zarr", path="embedding", mode="r")[:]
imsave("pixels.png", np.clip(0.5 + colours / 5, 0, 1))
print(f"{colours.shape} holds {pca.explained_variance_ratio_.sum():.0%} of the variance")
