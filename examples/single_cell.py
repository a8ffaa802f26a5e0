"""From raw counts to principal components and a neighbour graph, written into the AnnData.

Give it an AnnData folder with counts in X. Afterwards `scanpy.tl.leiden` and `scanpy.tl.umap` run
on `anndata.read_zarr(store)` with no `pp.neighbors`.
"""

import argparse

import dask_dimred as ddr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
store = parser.parse_args().store

# Each block is normalised as it is read, and stays sparse. X itself is never changed.
X = ddr.open_matrix(store, normalize_total=10_000, log1p=True)
pca = ddr.PCA(n_components=20, random_state=0).fit(X)
ddr.write_anndata(pca, X, store, overwrite=True)
print(f"{pca.n_samples_:,} cells: 20 components hold {pca.explained_variance_ratio_.sum():.1%}")
for number, loadings in enumerate(pca.components_[:3], 1):
    print(f"PC {number} is led by", *pca.feature_names_in_[loadings.argsort()[:-5:-1]])

scores = ddr.open_matrix(store, "obsm/X_pca")
search = ddr.NearestNeighbors(n_neighbors=14, random_state=0).fit(scores)
ddr.write_anndata(search, scores, store, overwrite=True)
print(f"Wrote the neighbour graph, with a recall of {search.recall_:.2f}")
