"""Results inside an AnnData store, under the names that scanpy looks for."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import is_classifier
from zarr.abc.store import Store

from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.subsets import restore_rows, select_rows
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.engine.fit.provenance import RECORD, described, steps_of, versions
from dask_dimred.errors import InputError, MissingStoreError, OutputExistsError, optional, warn
from dask_dimred.exchange.graphs import GRAPHS, sparse_graphs
from dask_dimred.exchange.parameters import (
    by_gene,
    embedding_parameters,
    graphs_built_on,
    matrix_named,
)
from dask_dimred.io.amendment import Amendment
from dask_dimred.io.anndata import index_of, is_anndata
from dask_dimred.io.axes import maps_of
from dask_dimred.io.catalog import path_of, read_node
from dask_dimred.io.embedding import input_labels
from dask_dimred.io.fingerprint import digest, sizes
from dask_dimred.io.locations import Location, StorageOptions, open_input, open_output
from dask_dimred.io.predictions import codes_in
from dask_dimred.methods import Method, method_of
from dask_dimred.storage import stores
from dask_dimred.storage.array_files.store import FileStore
from dask_dimred.supervised.predicting import predictions, targets_of

_ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
_CATEGORICAL = {"encoding-type": "categorical", "encoding-version": "0.2.0", "ordered": False}
_PREDICTED = "predicted"
_GENE_COLUMNS = ("highly_variable", "means", "dispersions", "dispersions_norm")


def _last_method(model: Any) -> Method:
    last = steps_of(model)[-1]
    method = method_of(last)
    if not method.name or method.keeps_features:
        raise InputError(
            f"AnnData has no place for the result of a {type(last).__name__}. Give one of "
            "dask_dimred's reducers or neighbour estimators."
        )
    if method.gives == "graph":
        from dask_dimred.numerics.search.metric import check_is_distance  # imports Numba

        check_is_distance(getattr(last, "effective_metric_", last.metric), "scanpy's graph")
    return method


def _check_key(key: Any, index: Any) -> None:
    if not isinstance(key, str) or not re.fullmatch(r"(?!__|zarr\.json$)[^./\\\s][^/\\]*", key):
        raise InputError(f"key_added is {key!r}. Give a plain name, with no slash.")
    if key in ("_index", index):
        raise InputError(f"key_added is {key!r}, the cells' names. Give another.")


def _keys(method: Method, key: str | None, doubt: str) -> list[str]:
    """Name a method's main result, its other one, and its entry in `uns`."""
    name = key or method.name
    if method.gives == "predictions":
        name = key or _PREDICTED
        return [f"obs/{name}", f"obs/{name}_{doubt}", f"uns/{name}"]
    if method.gives == "graph":
        return [*(f"obsp/{key}_{at}" if key else f"obsp/{at}" for at in GRAPHS), f"uns/{name}"]
    if key:
        return [f"obsm/{key}", f"varm/{key}", f"uns/{key}"]
    return [f"obsm/X_{name}", f"varm/{'PCs' if method.scanpy_pca else name}", f"uns/{name}"]


def _gene_keys(recipe: Preprocessing | None, key: str | None) -> list[str]:
    """Name the places for the genes that were chosen among those in `var`, if any were."""
    if not (recipe and recipe.highly_variable) or matrix_named(recipe.key).keys() - {"layer"}:
        return []
    if key:
        return [f"var/{key}_{_GENE_COLUMNS[0]}"]
    return [*(f"var/{name}" for name in _GENE_COLUMNS), "uns/hvg"]


def check_one_target(model: Any) -> None:
    if targets_of(model).several:
        raise InputError(
            "The model predicts several targets, and a column of obs holds one. Write them to a "
            "new output, with `dask-dimred predict`."
        )


class InPlace:
    """Puts the results of `model` for the rows of `source` into their store.

    Those of some methods that come `before` its last go in with them, or none does. Under
    `key_added`, their keys have the method's name after it. With `predicts`, a reducer that can
    also classify does that. `chosen_here` is the recipe of a fit on these very cells, whose
    variable genes then go into `var`. `otherwise` is the remedy for a store that cannot take them.
    """

    def __init__(
        self,
        location: Location,
        model: Any,
        source: Source,
        n_rows: int | None,
        *,
        overwrite: bool,
        storage_options: StorageOptions,
        path: str = "",
        before: Sequence[Method] = (),
        key_added: str | None = None,
        predicts: bool = False,
        chosen_here: Preprocessing | None = None,
        otherwise: str = "write the results to a new store with write_embedding",
    ) -> None:
        self._write_elem = optional("anndata", "anndata", "Writing into AnnData").io.write_elem
        try:
            self._store, root = open_input(location, storage_options)
        except MissingStoreError as error:
            raise MissingStoreError(
                f"{error} The results go into the AnnData that holds the cells, and no new one is "
                f"made. Give that, or {otherwise}."
            ) from None
        last = _last_method(model)
        last = replace(last, gives="predictions") if predicts else last
        self._path, self._methods, self._source = path or root, [*before, last], source
        group = read_node(self._store, self._path)
        self.address = stores.address(self._store)
        if group is None or not is_anndata(self._store, self._path):
            raise InputError(f"{self.address} is no AnnData store. Write to a new output instead.")
        if stores.is_zip(self._store):
            raise InputError(f"{self.address} is a zip, which cannot be changed. Unpack it first.")
        if isinstance(self._store, FileStore):
            raise OutputExistsError(
                f"{self.address} is an .h5ad file, and only Zarr is changed in place. Convert it "
                f"once, with anndata.read_h5ad(...).write_zarr(...), or {otherwise}."
            )
        if key_added is not None:
            table = read_node(self._store, stores.join_keys(self._path, "obs"))
            _check_key(key_added, table and table.attributes.get("_index"))
        added = [*(key_added and f"{key_added}_{method.name}" for method in before), key_added]
        doubt = "confidence" if is_classifier(steps_of(model)[-1]) else "spread"
        pairs = zip(self._methods, added, strict=True)
        self._keys = {method.name: _keys(method, key, doubt) for method, key in pairs}
        self.keys = self._keys[last.name]
        self.keys_before = [
            key for at in before for key in self._keys[at.name][: 2 if at.gives == "graph" else 1]
        ]
        self._all_keys = [key for own in self._keys.values() for key in own]
        self._model, self._gene_keys = model, _gene_keys(chosen_here, key_added)
        self._all_keys += self._gene_keys
        self._check_parents()
        self._check_rows(n_rows)
        writable = open_output(location, storage_options)
        self._amendment = Amendment(writable, group, self._all_keys, overwrite)
        self.record: dict[str, Any] = {"versions": versions()}

    def earlier(self) -> tuple[dict[str, Any], bool]:
        """Give the record of the result that is there now, and whether that is whole.

        Other programs write under these keys too, so a result that was touched has no record.
        """
        node = read_node(self._store, stores.join_keys(self._path, self.keys[2]))
        record = node.attributes.get(RECORD, {}) if node else {}
        if self._amendment.interrupted:
            return record, False
        return (record, True) if record.get("files_id") == self._files(self._store) else ({}, False)

    def _files(self, store: Store) -> str:
        keys = [key for key in self._all_keys if key != self.keys[2]]  # which holds the record
        return digest([sizes(store, stores.join_keys(self._path, key)) for key in keys])

    @property
    def draft(self) -> Any:
        """The drafted scores of all cells, or how sure their predictions are."""
        return self._amendment.root[self.keys[self._methods[-1].gives == "predictions"]]

    def allow_overwrite(self) -> None:
        self._amendment.overwrite = True

    def _check_parents(self) -> None:
        for parent in {key.partition("/")[0] for key in self._all_keys}:
            node = read_node(self._store, stores.join_keys(self._path, parent))
            if node and node.is_array:
                raise InputError(
                    f"{self.address} keeps {parent} as one array, as anndata did before 0.7. Read "
                    "and write it once with a current anndata, or write to a new output."
                )

    def _check_rows(self, n_rows: int | None) -> None:
        cells = index_of(self._store, stores.join_keys(self._path, "obs"))
        kept, domain = self._source.samples.kept, self._source.samples.domain
        if cells is None or cells.shape != (kept.total if kept else n_rows,):
            raise InputError(
                f"The rows of X are not the {cells.shape[0] if cells else 0:,} cells of "
                f"{self.address}. Open X from that store alone, and select cells by obs_mask."
            )
        if domain and (names := domain.along("sample")):
            own = select_rows(cells.lazy(), kept) if kept else cells.lazy()
            if not (own == names.values).all().compute():
                raise InputError(
                    f"The rows of X have other names than the cells of {self.address}. Open X "
                    "from that store."
                )

    @contextlib.contextmanager
    def drafting(self) -> Iterator[None]:
        """Give a context in which results are added. They go in if it succeeds."""
        with self._amendment:
            for key in self._all_keys:
                self._report_graphs(key)
            yield
            self._add_genes()
            root = self._amendment.root
            root[self.keys[2]].attrs[RECORD] = self.record | {"files_id": self._files(root.store)}

    def _report_graphs(self, key: str) -> None:
        """Tell of the graphs that will no longer be those of the stored scores."""
        parent, _, scores = key.partition("/")
        if parent != "obsm" or not read_node(self._store, path_of(self._path, key)):
            return
        graphs = (f"uns/{at}" for at in graphs_built_on(self._store, self._path, scores))
        if names := [name for name in graphs if name not in self._all_keys]:
            warn(
                f"This replaces {key} in {self.address}, on which the neighbour graph of "
                f"{', '.join(names)} was built. That graph stays, and so do clusters and layouts "
                f"made from it. Find the neighbours in {key} again and write them over it, or use "
                "scanpy's pp.neighbors."
            )

    def _put(self, key: str, value: Any) -> None:
        """Draft a small element, in the encoding that anndata gives it."""
        parent, _, name = key.rpartition("/")
        with warnings.catch_warnings(action="ignore"):  # on the coming defaults of anndata and Zarr
            if parent and parent not in self._amendment.root:
                self._put(parent, {})
            self._write_elem(
                self._amendment.root[parent] if parent else self._amendment.root, name, value
            )

    def _all_cells(self, values: Any) -> Any:
        kept = self._source.samples.kept
        return restore_rows(values, kept) if kept else values

    def _add_genes(self) -> None:
        """Draft what scanpy's `pp.highly_variable_genes` would have written."""
        if self._gene_keys:
            recipe = steps_of(self._model)[0].preprocessing_
            means, spread, scores = recipe.gene_statistics
            values = recipe.var_mask, np.log1p(means), spread, scores.astype(np.float32)
            for key, value in zip(self._gene_keys, [*values, {"flavor": "seurat"}], strict=False):
                self._put(key, value)

    def _parameters(self, model: Any) -> dict[str, Any]:
        column = self._gene_keys[0].removeprefix("var/") if self._gene_keys else None
        return embedding_parameters(model, self._source, self._store, self._path, column)

    def _loadings(self, model: Any, home: str) -> Any:
        """Give a linear model's components by gene, if its features are the store's genes."""
        maps = maps_of(model)
        names = maps and maps.domain.along(maps.domain.dims[0])
        key = getattr(self._source.recipe, "key", None)
        if maps is None or names is None or "obsm" in matrix_named(key):
            return None
        loadings = np.nan_to_num(maps.values.T)  # scanpy gives zeros to the genes that it left out
        genes = index_of(self._store, stores.join_keys(self._path, "var"))
        if genes and np.array_equal(genes.load().astype(str), names.values):
            return loadings
        if self._source.recipe and "use_raw" not in matrix_named(key):
            return by_gene(loadings, names.values, self._source.recipe)
        warn(
            f"The model's features are not the genes in var, so {home} is not written. "
            "Save the model to keep its components."
        )
        return None

    def add_embedding(self, Z: Any, model: Any) -> None:
        last = steps_of(model)[-1]
        scores, varm, notes = self._keys[method_of(last).name]
        params = self._parameters(model)
        spectrum = {
            name.removeprefix("explained_"): getattr(last, f"{name}_")
            for name in method_of(last).variances
        }
        self._put(notes, {"params": params, **spectrum})
        if (loadings := self._loadings(model, varm)) is not None:
            self._put(varm, loadings)
        if "obsm" not in self._amendment.root:
            self._put("obsm", {})
        self._amendment.add_arrays({scores: self._all_cells(Z)}, _ARRAY, self._source.inputs)

    def add_predictions(self, table: Any, model: Any) -> None:
        """Draft two columns of `obs`. Labels are categories, which a missing sample lacks."""
        targets, (answers, doubts, notes) = targets_of(model), self.keys
        check_one_target(model)
        self._put(notes, {"params": self._parameters(model)})
        self._put("obs", {})
        table = self._all_cells(da.asarray(table))
        columns = {answers: table[:, 0], doubts: table[:, 1]}
        if targets.classes is not None:
            (classes,) = targets.classes
            self._amendment.root.create_group(answers, attributes=_CATEGORICAL)
            text = classes.dtype.kind == "U"
            self._put(f"{answers}/categories", classes.astype(object) if text else classes)
            codes = columns.pop(answers).map_blocks(codes_in, meta=np.empty(0, np.int32))
            columns[f"{answers}/codes"] = codes
        self._amendment.add_arrays(columns, _ARRAY, self._source.inputs)

    def add_neighbors(self, search: Any) -> None:
        """Draft the graph among the training rows of a fitted search."""
        self.add_graph(search.kneighbors(), search.index_.metric, search)

    def add_graph(self, lists: Sequence[Any], metric: Any, finder: Any) -> None:
        """Draft the graph of the distances and ids that a fitted estimator has found."""
        distances, ids = (self._all_cells(da.asarray(each)) for each in lists)
        params = {
            "n_neighbors": ids.shape[1] + 1,  # scanpy counts the cell itself
            "method": "umap",
            "metric": metric.name,
            **({"metric_kwds": {"p": metric.p}} if metric.name == "minkowski" else {}),
            "random_state": finder.seed_,
        }
        at = [method.gives for method in self._methods].index("graph")
        if at:
            params["use_rep"] = self._keys[self._methods[at - 1].name][0].removeprefix("obsm/")
        elif key := getattr(getattr(finder, "preprocessing_", None), "key", None):
            params["use_rep"] = matrix_named(key).get("obsm", "X")
        *keys, notes = self._keys[self._methods[at].name]
        places = dict(zip(GRAPHS, keys, strict=True))
        names = {f"{graph}_key": key.removeprefix("obsp/") for graph, key in places.items()}
        self._put(notes, {**names, "params": params, "recall": finder.recall_})
        self._put("obsp", {})
        layout = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [len(ids)] * 2,
        }
        for key in keys:
            self._amendment.root.create_group(key, attributes=layout)
        arrays = {}
        for name, values in sparse_graphs(distances, ids, self._source.samples.kept).items():
            graph, part = name.split("/")
            arrays[f"{places[graph]}/{part}"] = values
        self._amendment.add_arrays(arrays, {})


def write_anndata(
    model: Any,
    X: Any,
    store: Location,
    *,
    key_added: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Put a fitted model's results for X into an AnnData store, under scanpy's names.

    A reducer writes `obsm/X_<method>` and `uns/<method>`, and a linear one its loadings to `varm`.
    `NearestNeighbors` writes `obsp/distances`, `obsp/connectivities` and `uns/neighbors`. A
    neighbour classifier writes `obs/predicted` and `obs/predicted_confidence`, and a regressor
    `obs/predicted` and `obs/predicted_spread`. The cost is one pass, and for a neighbour estimator
    one search. A failure leaves the store as it was.

    Parameters
    ----------
    model : fitted reducer or neighbour predictor, a Pipeline that ends in one, or NearestNeighbors
    X : array of shape (n_cells, n_features)
        The cells of the store; for a search, its training data. Cells that `obs_mask` left out get
        NaN, or no edges.
    store : path, URL or Zarr store
    key_added : str, optional
        As in scanpy, the name in `obsm`, `varm` and `uns`, or the start of the names in `obsp`. For
        a predictor it stands for "predicted".
    overwrite : bool, default=False
        Replace those keys if they exist. A stored graph that was built on replaced scores gets a
        warning.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Examples
    --------
    >>> import anndata, zarr
    >>> from dask_dimred import PCA, open_matrix
    >>> store = zarr.storage.MemoryStore()
    >>> with warnings.catch_warnings(action="ignore"):
    ...     anndata.AnnData(np.eye(5)).write_zarr(store)
    >>> X = open_matrix(store)
    >>> write_anndata(PCA(2).fit(X), X, store)
    >>> anndata.read_zarr(store).obsm["X_pca"].shape
    (5, 2)
    """
    gives = _last_method(model).gives
    matrix = check_before_transform(model, X)
    if gives == "graph" and (hasattr(model, "steps") or not model._was_fitted_on(X)):
        raise InputError("The graph is among the training rows. Give a search fitted on X itself.")
    how: Any = {"overwrite": overwrite, "storage_options": storage_options}
    # X as it was opened, and what came before `model`.
    opened = source_of(X).recipe if isinstance(X, da.Array) else None
    source = replace(matrix.source, recipe=opened, history=matrix.source.history[:-1])
    fitted = getattr(steps_of(model)[0], "preprocessing_", None)
    how["chosen_here"] = (
        opened if opened and fitted and opened.identity == fitted.identity else None
    )
    output = InPlace(store, model, source, matrix.n_rows, key_added=key_added, **how)
    with output.drafting():
        steps = [*source.history, *map(described, steps_of(model))]
        output.record |= {"inputs": input_labels(matrix.source), "steps": steps}
        if gives == "graph":
            output.add_neighbors(model)
        elif gives == "predictions":
            output.add_predictions(predictions(model, X), model)
        else:
            output.add_embedding(model.transform(X), model)
