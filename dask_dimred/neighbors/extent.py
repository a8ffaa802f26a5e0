"""Where the rows of an index lie, judged by its recall samples."""

from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.recall import RecallSample
from dask_dimred.numerics.blocks import join
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.search.metric import INNER_PRODUCT


def extent_of(index: Index) -> Extent | None:
    if index.metric.name == INNER_PRODUCT:  # a query's length does not change its neighbours
        return None
    samples = [RecallSample(part.table, index.width).load()[0] for part in index.parts]
    return Extent.of_sample(join(samples, axis=0), index.metric.prepare)
