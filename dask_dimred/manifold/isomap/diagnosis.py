"""Why an embedding distorts the path lengths, and the warnings for the causes that have a remedy.

Most real data vary in more ways than a few components show, so a high residual variance alone is
no fault. It is one if small regions of the data do lie flat, or if the rows form clusters.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score

from dask_dimred.errors import warn
from dask_dimred.graph.components import ConnectedComponents
from dask_dimred.manifold.classical_scaling import basis_of
from dask_dimred.manifold.isomap.residuals import residual_variances
from dask_dimred.numerics.blocks import Array

# A region has this share of the rows, and at least so many of the sampled rows and landmarks.
_REGIONS, _REGION_SHARE, _LEAST_ROWS, _LEAST_LANDMARKS, _MOST_LANDMARKS = 15, 0.1, 30, 6, 40
_CLUSTER_COUNTS, _LANDMARKS_FOR_CLUSTERS = (3, 4, 6, 8, 10, 12), 400

# The residual variance of a clean Swiss roll stays below 0.005, and with a bridge it is above 0.02.
_HIGH_RESIDUAL = 0.01
# Against that of its regions, it is then 4 to 40 times as high. Digits, faces, clothes and cells
# stay below 2.3 times, and their regions are never flat.
_FAR_WORSE, _WORSE, _FLAT = 3, 1.5, 0.06
# Noise keeps a sheet's regions from being flat, but their residual variance still falls steeply up
# to its dimension and then stalls. On noisy Swiss rolls the last fall is 5 to 100 times the next,
# and on digits, faces, clothes and cells at most 3.2 times.
_STEEP_FALL, _STALL = 0.15, 5
# Digits and blood cells have silhouettes of about 0.4, and faces and clothes 0.3.
_CLUSTERED, _CLUSTERS_OVERLAP = 0.36, 0.2
# Connected components with so small a share of the rows, by links so short against the median path,
# are joined about as more neighbours would join them.
_FEW_ROWS, _SHORT_LINK = 0.01, 0.5

_UMAP = "For a picture of clusters, UMAP is the better method."


@dataclass(frozen=True)
class Diagnosis:
    """What the sampled path lengths show.

    Attributes
    ----------
    local : ndarray of shape (n_components + 1,)
        The median residual variances of regions that are each embedded alone. They are NaN if the
        landmarks are too few to fill a region.
    silhouette : float
        The best among some divisions of the landmarks into clusters.
    longest_link : float
        Among those that join connected components, against the median path length.
    """

    local: Array
    silhouette: float
    longest_link: float


def diagnose(sampled: Array, link_lengths: Array, k: int) -> Diagnosis:
    """`sampled` has the lengths from each landmark to all landmarks, and then to the trial rows."""
    link = link_lengths.max(initial=0) / (np.median(sampled[:, len(sampled) :]) or 1)
    return Diagnosis(_local_residuals(sampled, k + 1), _silhouette(sampled), float(link))


def _local_residuals(sampled: Array, k: int) -> Array:
    m, n_trial = len(sampled), sampled.shape[1] - len(sampled)
    size = max(_LEAST_LANDMARKS, int(_REGION_SHARE * m))
    if size > m / 4 and m < n_trial:
        return np.full(k, np.nan)
    found = []
    for lengths in sampled[:: max(1, m // _REGIONS)]:
        landmarks = np.argsort(lengths[:m])[: size : -(-size // _MOST_LANDMARKS)]
        rows = m + np.argsort(lengths[m:])[: max(_LEAST_ROWS, int(_REGION_SHARE * n_trial))]
        region = sampled[np.ix_(landmarks, np.concatenate([landmarks, rows]))]
        found.append(residual_variances(region, basis_of(region[:, : landmarks.size], k).axes(k)))
    return np.median(found, axis=0)


def _silhouette(sampled: Array) -> float:
    some = slice(0, len(sampled), -(-len(sampled) // _LANDMARKS_FOR_CLUSTERS))
    between = sampled[some, some] / (sampled.max() or 1)
    if len(between) <= 2 * max(_CLUSTER_COUNTS):
        return 0.0
    tree = hierarchy.ward(squareform(between, checks=False))
    divisions = (hierarchy.fcluster(tree, count, "maxclust") for count in _CLUSTER_COUNTS)
    scores = (
        float(silhouette_score(between, labels, metric="precomputed"))
        for labels in divisions
        if labels.max() > 1
    )
    return max(scores, default=0.0)


def _dimension(local: Array) -> int:
    """Give the count of components after which the regions gain little from one more, or 0."""
    falls = -np.diff(local, prepend=1)
    stalls = falls[:-1] > np.maximum(_STEEP_FALL, _STALL * falls[1:])
    return int(stalls.argmax()) + 1 if stalls.any() else 0


def report_components(components: ConnectedComponents, found: Diagnosis, reach: str) -> bool:
    """Warn unless the graph hung together, or nearly so. Tell whether it did warn."""
    strays = 1 - components.sizes.max() / components.sizes.sum()
    if strays < _FEW_ROWS and found.longest_link < _SHORT_LINK:
        return False
    warn(
        f"{components}. They were joined by their shortest links, so the distances between them "
        f"mean little. Use a larger {reach}, or embed each alone. {_UMAP}"
    )
    return True


def report_distortion(
    residuals: Array, found: Diagnosis, reach: str, *, pruned: bool, clusters_told: bool
) -> None:
    """Warn of a high residual variance that has a remedy."""
    k, residual = residuals.size, residuals[-1]
    if residual <= _HIGH_RESIDUAL:
        return
    local, with_one_more = found.local[:k].min(), found.local.min()
    # Noise evens out over long paths, so a sound sheet is kept better as a whole than in regions.
    d = _dimension(found.local)
    bent_sheet = d > 0 and residuals[d - 1] > found.local[d - 1]
    fact = f"With {k} component(s), the embedding misses {residual:.0%} of the variance of the "
    fact += "distances along the data"
    shorten = f"a smaller {reach}" + " or short_circuits='prune'" * (not pruned)
    silence = "To accept the result as it is, set short_circuits='ignore'."
    if np.isnan(local):
        warn(f"{fact}, and the landmarks are too few to tell why. Raise n_landmarks. {silence}")
    elif bent_sheet or residual > (_WORSE if local < _FLAT else _FAR_WORSE) * local:
        if_closed = "some distortion must remain" if 0 < d < k else "raise n_components"
        warn(
            f"{fact}, though small regions of the data do lie flat. Some neighbours probably "
            f"short-circuit distant regions: try {shorten}. If instead the data are closed or "
            f"curved, as a ring or a sphere is, {if_closed}. {silence}"
        )
    elif with_one_more < _FLAT and residual > _WORSE * with_one_more:
        warn(
            f"{fact}, and even small regions of the data need {k + 1}. Use n_components={k + 1}. "
            f"If you expect only {k}, noise may short-circuit distant regions: try {shorten}. "
            f"{silence}"
        )
    elif found.silhouette > _CLUSTERED and residual > _CLUSTERS_OVERLAP and not clusters_told:
        warn(
            f"{fact}. The rows form clusters, and not one continuous shape, so some will be drawn "
            f"on top of each other. {_UMAP} Otherwise raise n_components. {silence}"
        )
