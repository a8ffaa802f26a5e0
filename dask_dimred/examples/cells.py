"""Simulated single-cell counts of a blood sample, as an AnnData store."""

import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

from dask_dimred.errors import optional
from dask_dimred.numerics.blocks import Array

_N_CELLS, _N_GENES = 3000, 1500
# Each type's share of the cells, and the well-known markers that lend their names to its genes.
_TYPES = {
    "T cell": (0.42, ("CD3D", "CD3E", "IL7R", "LTB")),
    "NK cell": (0.12, ("NKG7", "GNLY", "GZMB", "PRF1")),
    "B cell": (0.16, ("MS4A1", "CD79A", "CD79B", "TCL1A")),
    "monocyte": (0.25, ("LYZ", "CD14", "S100A8", "S100A9")),
    "dendritic cell": (0.05, ("FCER1A", "CLEC10A", "CD1C", "CST3")),
}
# Pairs of types, by position, that share a programme of genes.
_LINEAGES = ([0, 1], [3, 4])
# A programme is a set of genes that rise together. A state is one that varies in cells of any type.
_PROGRAMME, _N_STATES = 30, 4
_DAMAGED, _LEAST_COUNTS = 0.04, 300


def _biology() -> tuple[list[str], Array, Array]:
    """Give what no seed changes: gene names, and log expression by type and by cell state."""
    rng = np.random.default_rng(0)
    names = [f"GENE{number:04}" for number in range(_N_GENES)]
    levels = np.tile(rng.normal(0, 1.3, _N_GENES), (len(_TYPES), 1))
    programmes = iter(rng.permutation(_N_GENES).reshape(-1, _PROGRAMME))
    for number, (_, markers) in enumerate(_TYPES.values()):
        genes = next(programmes)
        levels[number, genes] += rng.uniform(0.5, 2, _PROGRAMME)
        for gene, marker in zip(genes, markers, strict=False):
            names[gene], levels[:, gene], levels[number, gene] = marker, -1.5, 2.8
    for related in _LINEAGES:
        levels[np.ix_(np.array(related), next(programmes))] += rng.uniform(0.5, 2, _PROGRAMME)
    states = np.zeros((_N_STATES, _N_GENES))
    for state in states:
        state[next(programmes)] = rng.normal(0, 0.7, _PROGRAMME)
    return names, levels, states


def write(path: Path, seed: int) -> None:
    anndata = optional("anndata", "anndata", "The example 'cells'")
    genes, levels, states = _biology()
    rng = np.random.default_rng([1, seed])
    types = rng.choice(len(_TYPES), _N_CELLS, p=[share for share, _ in _TYPES.values()])
    expression = np.exp(levels[types] + rng.normal(size=(_N_CELLS, _N_STATES)) @ states)
    depths = rng.lognormal(np.log(900), 0.3, _N_CELLS)
    depths[rng.random(_N_CELLS) < _DAMAGED] /= 10
    counts = rng.poisson(expression * (depths / expression.sum(axis=1))[:, None])
    totals = counts.sum(axis=1)

    cells = anndata.AnnData(
        sparse.csr_matrix(counts, dtype=np.float32),
        obs={
            "obs_names": [f"sample{seed}-{number:04}" for number in range(_N_CELLS)],
            "cell_type": np.array(list(_TYPES))[types],
            "total_counts": totals,
            "passed_qc": totals >= _LEAST_COUNTS,
        },
        var={"var_names": genes},
        uns={"source": f"Simulated by dask_dimred.make_example, with seed {seed}"},
    )
    # The warnings are of the coming defaults of anndata and Zarr.
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(zarr_write_format=3):
        cells.write_zarr(path)
