"""Small matrices with known structure, and ways to store and chunk them."""

import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr


def decaying(n=120, d=12, *, seed=0, ratio=0.6, dtype=np.float64):
    """Rows off the origin, whose singular values fall by `ratio` in a random basis."""
    rng = np.random.default_rng(seed)
    rank = min(n, d)
    basis = np.linalg.qr(rng.normal(size=(d, rank)))[0]
    scores = rng.normal(size=(n, rank)) * ratio ** np.arange(rank)
    return (scores @ basis.T + rng.normal(size=d)).astype(dtype)


def power_law(n, d, *, seed=0, dtype=np.float64):
    """Rows whose i-th eigenvalue is near 1/i, which iterative solvers find hard."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    return ((rng.normal(size=(n, d)) / np.sqrt(np.arange(1, d + 1))) @ basis).astype(dtype)


def counts(n=120, d=12, *, seed=0):
    """Mostly zeros, with columns of different rates."""
    rates = np.geomspace(2, 0.05, d)
    return np.random.default_rng(seed).poisson(rates, size=(n, d)).astype(np.float64)


def stored(values, store, chunks, **options):
    """Write every chunk of `values`, and open the result read-only."""
    options.setdefault("config", {"write_empty_chunks": True})
    zarr.create_array(store, data=values, chunks=chunks, **options)
    return zarr.open_array(store, path=options.get("name", ""), mode="r")


def sparse_blocks(values, chunks, kind=sp.csr_array):
    return da.from_array(values, chunks=chunks).map_blocks(
        kind, meta=kind((0, 0), dtype=values.dtype)
    )


def masked(values, rows=25):
    """The same rows as a selection of unknown chunk sizes, in which one chunk is left empty."""
    junk = np.full((rows, values.shape[1]), 99, values.dtype)
    padded = np.vstack([values[:rows], junk, values[rows:], junk[:3]])
    keep = np.ones(len(padded), bool)
    keep[rows : 2 * rows] = keep[-3:] = False
    return da.from_array(padded, chunks=(rows, -1))[da.from_array(keep, chunks=rows)]


def values_of(result):
    """Compute a lazy result, and make a sparse one dense."""
    result = result.compute() if isinstance(result, da.Array) else result
    return result.toarray() if sp.issparse(result) else np.asarray(result)


def snapshot(folder):
    """Every folder and file below `folder`, with its content."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def sheet(n=3000, d=12, *, seed=0, dtype=np.float64):
    """Rows on a curved surface of three dimensions, in which near rows can be found cheaply."""
    places = np.random.default_rng(seed).uniform(-1, 1, (n, 3))
    return np.sin(places @ np.random.default_rng(99).normal(size=(3, d)) + np.arange(d)).astype(
        dtype
    )


def topics(n=3000, d=300, *, seed=0):
    """Sparse counts, of which each row uses a run of columns."""
    rng = np.random.default_rng(seed)
    gaps = np.arange(d) - rng.uniform(0, d, (n, 1))
    return sp.csr_array(rng.poisson(20 * np.exp(-((gaps / 6) ** 2))) * rng.uniform(0.9, 1, (n, d)))


def classes(n=900, d=8, count=4, *, seed=0):
    """Give overlapping Gaussian classes of unequal sizes and one covariance, and their labels."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(98)
    y = (rng.random(n) ** 1.5 * count).astype(int)
    return (rng.normal(size=(n, d)) + fixed.normal(size=(count, d))[y]) @ fixed.random((d, d)), y


def rings(n=1500, noise=6, *, seed=0):
    """Give three rings in the first two features, hidden by features of noise, and their labels."""
    rng = np.random.default_rng(seed)
    y, angle = rng.integers(3, size=n), rng.uniform(0, 2 * np.pi, n)
    plane = (y + rng.normal(1, 0.12, n))[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.hstack([plane, rng.normal(0, 3, (n, noise))]), y
