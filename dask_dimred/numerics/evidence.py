"""The number of components for which probabilistic PCA has the most evidence.

It is Laplace's approximation, from T. P. Minka, "Automatic choice of dimensionality for PCA"
(2000).
"""

import numpy as np
from scipy.special import gammaln

from dask_dimred.numerics.blocks import Array

# Variances that differ by less than this share are equal but for rounding.
_TIED = 1e-9


def _log_gaps(larger: Array | float, smaller: Array | float, n: int) -> float:
    """Sum the logarithms of differences between variances.

    The likelihood is flat along a turn between two equal ones, where Laplace's integral would be
    infinite. They are given a gap of the size of their sampling error.
    """
    gaps = np.subtract(larger, smaller)
    return float(np.log(np.where(gaps > _TIED * larger, gaps, larger / np.sqrt(n))).sum())


def log_evidence(variances: Array, n: int) -> Array:
    """Give it for k = 1 to d - 1, from all d variances of n rows: positive, and largest first."""
    d, logs = len(variances), np.log(variances)
    k = np.arange(1, d)
    noise = np.cumsum(variances[::-1])[::-1][1:] / (d - k)
    kept = np.cumsum(logs)[:-1]
    m = d * k - k * (k + 1) / 2  # the dimension of the set of k orthonormal axes

    halves = (d - k + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    likelihood = -n / 2 * (kept + (d - k) * np.log(noise))

    # The Hessian's determinant has a factor n (l_i - l_j) (1 / L_j - 1 / L_i) for each i < j with i
    # kept. There l is a variance, and L is that too if it is kept, and otherwise the noise.
    to_later = np.cumsum([_log_gaps(variances[i], variances[i + 1 :], n) for i in range(d - 1)])
    among_kept = np.cumsum([_log_gaps(variances[:j], variances[j], n) for j in range(d - 1)])
    to_noise = np.array([_log_gaps(variances[:at], noise[at - 1], n) for at in k])
    inverses = among_kept - (k - 1) * kept + (d - k) * (to_noise - kept - k * np.log(noise))
    hessian = m * np.log(n) + to_later + inverses

    return prior + likelihood + (m + k) / 2 * np.log(2 * np.pi) - hessian / 2 - k / 2 * np.log(n)


def most_evident(variances: Array, n: int) -> int:
    """Choose k, from 1. Where some variances are 0, the others explain the rows without noise."""
    rank = np.count_nonzero(variances)
    if rank < max(2, len(variances)):
        return max(1, int(rank))
    # Splitting the smallest variances, if they are equal, cannot fit the rows any better.
    most = max(1, int(np.count_nonzero(variances > (1 + _TIED) * variances[-1])))
    return 1 + int(log_evidence(variances, n)[:most].argmax())
