"""PCA of simulated sparse counts, which would take 4.8 GB dense, with no block made dense."""

import dask.array as da
import numpy as np
import scipy.sparse as sp

import dask_dimred as ddr

N_CELLS, N_GENES, N_TYPES, BLOCK = 40_000, 15_000, 5, 5_000


def simulate(block_id: tuple[int, int]) -> sp.csr_array:
    """Give each cell 60 reads anywhere, and 40 in the 50 marker genes of its type."""
    rng = np.random.default_rng(block_id[0])
    types = np.arange(BLOCK)[:, None] % N_TYPES
    markers = 50 * types + rng.integers(50, size=(BLOCK, 40))
    genes = np.hstack([rng.integers(N_GENES, size=(BLOCK, 60)), markers])
    cells = np.repeat(np.arange(BLOCK), genes.shape[1])
    return sp.csr_array((np.ones(genes.size), (cells, genes.ravel())), shape=(BLOCK, N_GENES))


if __name__ == "__main__":
    chunks = ((BLOCK,) * (N_CELLS // BLOCK), (N_GENES,))
    X = da.map_blocks(simulate, chunks=chunks, meta=sp.csr_array((0, 0)))
    pca = ddr.PCA(n_components=N_TYPES - 1, random_state=0).fit(X)
    print(f"Solver {pca.svd_solver_}: {pca.n_passes_} passes, residual {pca.residual_:.1e}")
    scores = pca.transform(X).compute()
    for kind in range(N_TYPES):
        print(f"Type {kind} lies around", scores[kind::N_TYPES].mean(axis=0).round(1))
