"""The recall of an index that has several parts, and the probes that hold it at the target.

Each part has a recall sample, which stands for the part's rows. A *comparison* of a sample with a
part is the pair of the true nearest distances there and those that the search finds. Comparisons
are kept, so that new rows need only those that involve their own part.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.errors import warn
from dask_dimred.neighbors.index import Criterion, Index, SearchParameters
from dask_dimred.neighbors.recall import RecallSample, Truth, found_by, recall_of, with_ties
from dask_dimred.neighbors.search import Search
from dask_dimred.neighbors.tuning import exact_is_affordable, most_probes
from dask_dimred.numerics.blocks import Array

logger = logging.getLogger(__name__)

# Those of one sample with each part, as far as they have been made.
Comparisons: TypeAlias = list[Array | None]

# A part's sample is compared with the earlier parts if they have up to this many times its rows.
_MOST_READ = 32
_LEAST_SAMPLE = 100
_RAISING = 1.5


@dataclass
class _Stratum:
    """A sample of so many rows, of the part `home` or of new rows, and the parts that it meets."""

    sample: RecallSample
    n_rows: int
    home: int | None
    meets: range
    comparisons: Comparisons


class JointRecall:
    """Measures a search of some parts, and raises the probes in `parts` as far as that needs."""

    def __init__(
        self, parts: Sequence[Index], criterion: Criterion, budget: Budget, edges_per_row: int = 0
    ) -> None:
        self.parts, self._criterion = list(parts), criterion
        self._search = Search(Index.joined(parts), criterion, 0, budget, edges_per_row)

    def of_training_rows(self, known: list[Comparisons], *, thrifty: bool) -> SearchParameters:
        """Hold the recall of all rows. Each part's comparisons are completed in `known`.

        If `thrifty`, the rows of a small part are not sought in the parts before it, since that
        would read all of those.
        """
        strata, index = [], self._search.index
        for at, (part, before) in enumerate(zip(self.parts, index.part_edges, strict=False)):
            affordable = max(_MOST_READ * part.n_rows, settings.block_size() // index.row_bytes)
            meets = range(at if thrifty and before > affordable else 0, len(self.parts))
            # A small part counts for little in the recall, so some of its sample will do.
            whole = RecallSample(part.table, part.width)
            step = max(1, min(whole.size // _LEAST_SAMPLE, before // (2 * part.n_rows)))
            sample = replace(whole, step=step).within(self._search)
            if (own := known[at][at]) is not None and own.shape[1] == whole.size:
                known[at][at] = own[:, :: sample.step]
            strata.append(_Stratum(sample, part.n_rows, at, meets, known[at]))
        return self._hold(strata)

    def of_queries(self, sample: RecallSample, known: Comparisons) -> SearchParameters:
        """Hold the recall of a sample of other rows. Its comparisons are completed in `known`."""
        meets = range(len(self.parts))
        return self._hold([_Stratum(sample.within(self._search), 1, None, meets, known)])

    def _compare(self, stratum: _Stratum, at: int, *, again: bool = False) -> None:
        part, known, sample = self.parts[at], stratum.comparisons[at], stratum.sample
        known = known if known is not None and known.shape[1:] == self._shape(sample) else None
        if known is not None and not again:
            return
        sample = sample if at == stratum.home else sample.as_new_rows(lazy=part.lazy)
        search = replace(self._search, index=part, probes=part.probes, as_new=True)
        true = Truth(replace(search, probes=0), sample).nearest if known is None else known[0]
        found = found_by(search, sample) if part.probes else true
        stratum.comparisons[at] = np.stack([true, found])

    def _shape(self, sample: RecallSample) -> tuple[int, int]:
        return sample.size, self._criterion.k or 1

    def _counts(self, stratum: _Stratum) -> Array:
        """Count each row's true neighbours in each part, and below that those that are found."""
        met: list[Array] = [stratum.comparisons[at] for at in stratum.meets]  # type: ignore[misc]
        compared, k = np.stack(met, axis=1), self._criterion.k
        if self._criterion.radius is None:
            farthest = np.sort(np.hstack(list(compared[0])))[:, k - 1 : k]
            compared = (compared <= with_ties(farthest)) & np.isfinite(compared)
        counts = np.zeros((2, len(self.parts), stratum.sample.size))
        counts[:, stratum.meets] = compared.sum(axis=-1)
        return counts

    def _harder(self, at: int) -> int | None:
        """Give a part's next probes, or None if it can be searched no harder."""
        part = self.parts[at]
        most = most_probes(replace(self._search, index=part))
        if part.probes < most:
            return min(most, math.ceil(_RAISING * part.probes))
        return 0 if exact_is_affordable(part, self._search.index.n_total) else None

    def _hold(self, strata: Sequence[_Stratum]) -> SearchParameters:
        if not any(part.probes for part in self.parts):
            return SearchParameters()
        for stratum in strata:
            for at in stratum.meets:
                self._compare(stratum, at)
        sizes, target = [each.sample.size for each in strata], self.parts[0].target_recall
        weights = np.repeat([each.n_rows / each.sample.size for each in strata], sizes)
        while True:
            totals, hits = counts = np.concatenate(list(map(self._counts, strata)), axis=-1)
            # Ties at the last place may lie in several parts.
            in_all = counts.sum(axis=1).clip(max=self._criterion.k or None) * weights
            found = SearchParameters(self.parts[0].probes, *recall_of(*in_all))
            if found.reach(target):
                logger.info("Recall %.4f for %s in all parts", found.recall, self._criterion)
                return found
            missed, lacking = (totals - hits) @ weights, (target * totals - hits) @ weights
            open_to = [
                at
                for at, part in enumerate(self.parts)
                if part.probes and missed[at] and self._harder(at) is not None
            ]
            if not open_to:
                warn(
                    f"The recall for {self._criterion} is {found.recall:.3f} in the grown index, "
                    f"which does not assure target_recall={target:g}: the data have little "
                    "structure to use. Fewer dimensions, as from PCA, help most."
                )
                return found
            at = max(open_to, key=lambda at: (max(0, lacking[at]), missed[at]))
            self.parts[at] = replace(self.parts[at], probes=self._harder(at) or 0)
            for stratum in strata:
                if at in stratum.meets:
                    self._compare(stratum, at, again=True)
