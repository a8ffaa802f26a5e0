"""New rows for a fitted model: matched to its features by name, and prepared by its recipe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.engine.compute.copying import in_whole_rows
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.features import Features, check_features, names_of, some_of
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.data.preprocessing.recipe import LOGGED, Preprocessing
from dask_dimred.engine.data.preprocessing.steps import Steps, apply_steps
from dask_dimred.engine.data.readers.decoding import AS_FORMAT_2
from dask_dimred.engine.data.realigning import check_related, places_of, realigned
from dask_dimred.engine.data.variables import is_dataset, trained_on
from dask_dimred.engine.fit.census import take_census
from dask_dimred.engine.fit.preprocessing import outline, prepare
from dask_dimred.errors import InputError, LeftOutWarning, QualityWarning, warn, warn_of_difference
from dask_dimred.numerics.blocks import Array, result_dtype

_STAND_INS = {"zero": "are taken as zero", "mean": "are given their training means"}


@dataclass(frozen=True)
class Training:
    """What a model knows of the data that it was fitted on.

    Attributes
    ----------
    name : str
        The model's, for messages.
    features : Features
        Those that the estimator saw, after the steps of the `recipe`.
    empty : ndarray of int
        Those of them that it left out.
    means : ndarray or None
        Their means, if it has kept any.
    """

    name: str
    features: Features
    recipe: Preprocessing | None
    empty: Array
    means: Array | None

    @classmethod
    def of(cls, estimator: Any) -> "Training":
        own = vars(estimator)
        features = Features(own["n_features_in_"], own.get("feature_names_in_"))
        known = (
            own.get("preprocessing_"),
            own["empty_features_"],
            own.get("mean_", own.get("xbar_")),
        )
        return cls(type(estimator).__name__, features, *known)

    @property
    def used(self) -> Array:
        """Whether each of the `features` has a part in the results."""
        return ~np.isin(np.arange(self.features.count), self.empty)

    def stand_ins(self, policy: str) -> Array:
        """Give the value that the estimator is to see of each feature, should that be absent."""
        if policy == "mean" and self.means is not None:
            return self.means
        anomalies = self.recipe and self.recipe.climatology
        if policy == "mean" and not anomalies:
            raise InputError(
                f"X lacks features, and {self.name} keeps no means of its own for "
                "absent_features='mean'. Use 'zero', or fit it after PCA or StandardScaler."
            )
        return np.zeros(self.features.count)


def like_training(X: Any, training: Training, *, run: bool) -> Matrix:
    """Bring new rows to a model's features. Without `run`, only check them and give an outline."""
    recipe = training.recipe
    X, dims = trained_on(X, recipe), recipe.sample_dims if recipe else None
    labelled = is_labelled(X) or is_dataset(X)
    usable = dims and labelled and all(d in X.dims or not isinstance(d, str) for d in dims)
    markers = recipe.missing_values if recipe else None
    if recipe and not recipe.knows_markers:
        markers = AS_FORMAT_2
    matrix = as_matrix(_without_other_columns(X, training), dims if usable else None, markers)
    source, own = matrix.source, matrix.source.recipe
    if markers is AS_FORMAT_2 and own and (own.missing_values is not None or not source.stored):
        markers = None
    if source.own_climatology and not (recipe and recipe.climatology):
        raise InputError(
            f"own_climatology stands in for the model's, and {training.name} was fitted without "
            "one. Leave it out, or fit with `climatology`."
        )
    if recipe is None or not recipe.steps:
        as_given = Preprocessing(recipe.features if recipe else training.features)
        rows = matrix.marking(markers) if own and not own.steps else matrix
        matrix = _adapted(rows, matrix.features, as_given, training, run=run)
        if recipe and own:
            _check_unprepared(recipe, own, training.name)
        return matrix
    if own is None:
        return _as_prepared(matrix, recipe, training, run=run)
    if own.steps and own.identity == recipe.identity:  # the raw rows share it, and have no steps
        return matrix
    if (recipe.log1p or recipe.total) and own.features.logged and not recipe.features.logged:
        warn(f"{LOGGED}: {training.name} normalises or takes logarithms itself.")
    if not source.own_climatology:
        _report_replaced_means(recipe, own, training.name)
    raw = matrix if source.raw is None else matrix.with_data(source.raw)
    return _adapted(raw.marking(markers), own.features, recipe, training, run=run)


def _report_replaced_means(recipe: Preprocessing, own: Preprocessing, whose: str) -> None:
    """X shows its own anomalies, so its user may expect those to be what the model sees."""
    if not own.climatology or own.climatology != recipe.climatology:
        return
    assert own.means is not None
    assert recipe.means is not None
    means, mask = own.means, recipe.var_mask
    means = means[:, mask] if mask is not None and mask.size == means.shape[1] else means
    alike = means.shape == recipe.means.shape
    rounding = 1e-6 * np.nan_to_num(np.abs(means)).max()
    if not (alike and np.allclose(means, recipe.means, 0, rounding, equal_nan=True)):
        warn_of_difference(
            f"X was opened with climatology={own.climatology!r}, but {whose} subtracts the means "
            "of its training data, and not those of X. Leave out `climatology` to confirm that, "
            "or add own_climatology=True."
        )


def _without_other_columns(X: Any, training: Training) -> Any:
    """Narrow a data frame before it becomes an array, since its other columns may be text."""
    names, known = names_of(X), (training.recipe or training).features.names
    if names is None or known is None:
        return X
    among = set(known)
    shared = [name for name in dict.fromkeys(names) if name in among]
    return X[shared] if len(among) < 2 * len(shared) and len(shared) < len(set(names)) else X


def _check_unprepared(recipe: Preprocessing, own: Preprocessing, whose: str) -> None:
    """A model with no steps may still be meant for these data, so neither case is refused."""
    steps = [name for name in own.steps if name not in ("missing", "missing_values")]
    if recipe.lost and not own.steps:
        warn(
            f"{whose} was fitted on an array that was changed after open_matrix had prepared it, "
            "so it did not keep the steps, and X has none. Open X with the same steps."
        )
    elif steps and not recipe.lost:
        warn(
            f"X was opened with {', '.join(steps)}, and {whose} was fitted without. Leave "
            "that out, unless the training data were stored so prepared."
        )


def _as_prepared(matrix: Matrix, recipe: Preprocessing, training: Training, *, run: bool) -> Matrix:
    """An array with no description may be raw or prepared, and is taken as prepared."""
    fact = (
        f"{training.name} applies {', '.join(recipe.steps)} to what open_matrix gives and to a "
        "DataArray, but X is a plain array"
    )
    count, selected = matrix.n_features, training.features.count
    names, stored = matrix.source.names, recipe.features.names
    unselected = count == recipe.features.count != selected
    if names is not None and stored is not None and recipe.var_mask is not None:
        unselected = not (set(stored) - set(stored[recipe.var_mask])).isdisjoint(names)
    if unselected:
        raise InputError(
            f"{fact}, with {'all ' * (count == recipe.features.count)}{count:,} stored features in "
            f"place of the {selected:,} selected. Open its store with open_matrix, or prepare it "
            "yourself."
        )
    ready = _adapted(matrix, matrix.features, Preprocessing(training.features), training, run=run)
    if not matrix.source.prepared:
        warn(f"{fact}, and is taken to be prepared already. If it is raw, use open_matrix.")
    return ready


def looks_for_empty_features(rows: Matrix, known: Features) -> bool:
    """Tell whether new rows take a pass to find the features that are NaN throughout."""
    may_have_nan = rows.gaps or (known.names is None and rows.dtype.kind == "f" and not rows.sparse)
    return rows.source.absent_features != "raise" and may_have_nan


def _adapted(
    rows: Matrix, given: Features, recipe: Preprocessing, training: Training, *, run: bool
) -> Matrix:
    """Match the `given` features to those of a recipe, apply it, and stand in for the absent."""
    source, known = rows.source, recipe.features
    kept = np.arange(known.count) if recipe.var_mask is None else np.flatnonzero(recipe.var_mask)
    places = _places(given, known, kept[training.used], training.name)
    if source.recipe and recipe.steps:
        recipe.check_covers(source.recipe, places)
    lacking = np.zeros(known.count, bool) if places is None else places < 0
    absent, present = lacking[kept] & training.used, None
    if lacking.any():
        _report_names(lacking, kept[absent], recipe, training, source.absent_features)
        recipe = recipe.lacking(lacking, measured=source.absent_features == "zero")
    if places is not None:
        data = realigned(in_whole_rows(rows, copy=run), places)
        own = source.recipe and Preprocessing.of(known, key=source.recipe.key)
        rows = rows.with_data(data, names=known.names, recipe=own, weights=None)
    if source.own_climatology:
        recipe = recipe.without_means()
    if not run:
        return outline(rows, recipe)
    if looks_for_empty_features(rows, known):
        selected = outline(rows, Preprocessing(known, var_mask=recipe.var_mask))
        census = take_census(selected)
        empty, present = (census.counts == 0) & training.used, census.present
        _report_empty(empty, training, source.absent_features, Places.of(selected))
        absent |= empty
    matrix = prepare(rows, recipe) if recipe.steps else rows
    if not absent.any():
        return matrix
    values = np.where(absent, training.stand_ins(source.absent_features), np.nan)
    return _standing_in(matrix.with_data(matrix.data, stood_in=absent), values, present)


def _places(given: Features, known: Features, used: Array, whose: str) -> Array | None:
    """Give the column of X for each known feature, or -1. None if they are in place already."""
    if given.names is None or known.names is None or np.array_equal(given.names, known.names):
        check_features(given, known, "X", whose)
        return None
    check_related(given.names, known.names[used], "X", whose)
    places = places_of(known.names, given.names, "X", whose, known.names[used])
    found = np.flatnonzero(places >= 0)
    check_features(given.take(places[found]), known.take(found), "X", whose)
    return places


def _report_names(
    lacking: Array, needed: Array, recipe: Preprocessing, training: Training, policy: str
) -> None:
    """Refuse or count the `needed` features that X lacks, and those that a row's total misses."""
    names = recipe.features.names
    assert names is not None
    if needed.size:
        fact = (
            f"Of the {training.used.sum():,} features that {training.name} uses, {needed.size:,} "
            f"are absent ({some_of(list(names[needed]))}) from X"
        )
        if policy == "raise":
            raise InputError(
                f"{fact}. Add them, or open X with absent_features='zero' if they had no counts, "
                "or with absent_features='mean' if they were not measured."
            )
        training.stand_ins(policy)  # which refuses, before any pass, a model that has no means
        warn(f"{fact}, and {_STAND_INS[policy]}.", LeftOutWarning)
    if recipe.normalize_total is not None and not (policy == "zero" and needed.size):
        allowed = recipe.gene_statistics is not None and policy != "zero"
        how = ", with an allowance for the absent ones' share in training" * allowed
        advice = (
            " If that is expected, say so with absent_features='zero' or absent_features='mean'."
        )
        warn(
            f"X lacks {lacking.sum():,} of the {lacking.size:,} features that count towards "
            f"a row's total for normalize_total. {training.name} adds up the rest{how}."
            + advice
            * (policy == "raise"),
            QualityWarning if policy == "raise" else LeftOutWarning,
        )


def _report_empty(empty: Array, training: Training, policy: str, places: Places) -> None:
    if not (count := np.count_nonzero(empty)):
        return
    fact = (
        f"Of the {training.used.sum():,} cells (features) that {training.name} uses, {count:,} are "
        f"NaN in every sample of X ({places.columns(np.flatnonzero(empty))})"
    )
    if count == training.used.sum():
        raise InputError(f"{fact}. Check that the data and the model belong together.")
    training.stand_ins(policy)
    warn(f"{fact}, and {_STAND_INS[policy]}.", LeftOutWarning)


def _standing_in(matrix: Matrix, values: Array, present: Array | None) -> Matrix:
    """Put constants into the columns where `values` is not NaN, in the rows that are present."""
    added = int(np.count_nonzero(np.nan_to_num(values))) * matrix.sparse
    if matrix.sparse and not added:
        return matrix
    dtype = np.dtype(result_dtype(matrix.dtype))
    arrays = {"stand_ins": values.astype(dtype)} | ({} if present is None else {"present": present})
    operands = table_of(arrays, lazy=matrix.lazy)
    steps = Steps(dtype, matrix.n_features, None, False, None, operands, added=added)
    return matrix.with_data(apply_steps(matrix.data, steps))
