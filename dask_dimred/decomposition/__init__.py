"""Linear methods."""

from dask_dimred.decomposition.pca import PCA
from dask_dimred.decomposition.scaler import StandardScaler
from dask_dimred.decomposition.truncated_svd import TruncatedSVD

__all__ = ["PCA", "StandardScaler", "TruncatedSVD"]
