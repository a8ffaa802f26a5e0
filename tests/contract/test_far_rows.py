"""New rows in other units get a warning, and rows like the training data get none."""

import json
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

import dask_dimred as ddr
from dask_dimred.methods import method_of
from tests.contract.cases import cases_that, labels
from tests.support.data import counts, decaying, stored
from tests.support.fields import cells, ocean, write_cells, write_field

FAR = "New rows lie far from the training data"
KELVIN = 273.15
CELSIUS = np.random.default_rng(0).normal(15, 4, (6000, 12))


def is_far(work):
    with warnings.catch_warnings(record=True, action="always") as found:
        np.asarray(work())
    return any(FAR in str(each.message) for each in found)


@cases_that(lambda case: method_of(case.estimator).needs != "pairs")
def test_every_model_tells_kelvin_from_celsius(case):
    X = decaying(240)
    model = case.fit(X[:120])
    assert not is_far(lambda: case.apply(model, X[120:]))
    assert is_far(lambda: case.apply(model, X[120:] + KELVIN * np.abs(X).max()))


@pytest.mark.parametrize("chunks", [(6000, 12), (70, 12), (6000, 1), (500, 5)])
@pytest.mark.parametrize(("wrong", "far"), [(6, False), (300, True), (6000, True)])
def test_a_share_of_the_rows_is_judged_alike_under_any_chunks(chunks, wrong, far):
    model, new = ddr.PCA(2).fit(CELSIUS), CELSIUS.copy()
    new[1000 : 1000 + wrong] += KELVIN
    assert is_far(lambda: model.transform(da.from_array(new, chunks))) == far


@pytest.mark.parametrize("layout", ["csr", "dense"])
def test_counts_for_a_model_of_logarithms(layout, tmp_path):
    raw = cells(layout=layout)
    atlas = raw.copy()
    atlas.X = np.log1p(raw.X * 30.0)  # which puts the counts within a few radii
    unmarked = ddr.open_matrix(write_cells(atlas, tmp_path / "unmarked"))
    atlas.uns["log1p"] = {"base": None}
    model = ddr.PCA(2, scale=True).fit(ddr.open_matrix(write_cells(atlas, tmp_path / "atlas")))
    new = ddr.open_matrix(write_cells(raw, tmp_path / "raw"))
    assert not is_far(lambda: ddr.PCA(2, scale=True).fit(unmarked).transform(new))
    assert is_far(lambda: model.transform(new))
    assert not is_far(lambda: model.transform(unmarked))


def test_one_row_alone_and_rows_of_unknown_number():
    model, new = ddr.PCA(2).fit(CELSIUS), da.from_array(CELSIUS, 1000)
    assert is_far(lambda: model.transform(CELSIUS[:1] + KELVIN))
    assert not any(is_far(lambda row=row: model.transform(row[None])) for row in CELSIUS[:50])
    assert is_far(lambda: model.transform(new[new[:, 0] > 15] + KELVIN))
    assert not is_far(lambda: model.transform(new[new[:, 0] > 15]))


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("kind", ["lognormal", "student", "rare-cluster", "rare-features"])
def test_heavy_tails_get_no_warning(kind, scale):
    def draw(seed):
        rng, shape = np.random.default_rng(seed), (3000, 6)
        return {
            "lognormal": rng.lognormal(0, 1.5, (3000, 1)) * rng.random(shape),
            "student": rng.standard_t(2.5, shape),
            "rare-cluster": rng.normal(size=shape) + 1000 * (np.arange(3000)[:, None] < 15),
            "rare-features": 1.0 * (rng.random(shape) < 0.005),
        }[kind]

    model = ddr.PCA(2, scale=scale).fit(draw(0))
    for seed in range(5):
        assert not is_far(lambda seed=seed: model.transform(da.from_array(draw(seed), 15 * 20)))


def test_counts_given_to_a_model_of_their_logarithms():
    raw = sp.csr_array(counts(400) * 200.0)
    for model in (ddr.PCA(2), ddr.TruncatedSVD(2), ddr.KernelPCA(2, random_state=0)):
        model.fit(raw.log1p()[:200])
        assert is_far(lambda model=model: model.transform(raw[200:]))
        assert not is_far(lambda model=model: model.transform(raw.log1p()[200:]))


def test_longer_vectors_are_no_farther_under_cosine():
    model = ddr.KNeighborsClassifier(3, metric="cosine").fit(CELSIUS[:200], labels(CELSIUS[:200]))
    assert not is_far(lambda: model.predict(1000 * CELSIUS[200:300]))


def test_anomalies_given_to_a_model_that_subtracts_a_climatology(tmp_path):
    field = ocean(96)
    with warnings.catch_warnings(action="ignore", category=ddr.QualityWarning):
        path = write_field(field, tmp_path / "full")
        model = ddr.PCA(2).fit(ddr.open_matrix(path, climatology="monthly"))
    later = ocean(24, start="2010-01", seed=1)
    anomalies = later.copy(data=later - field.mean("time"))
    for name, values, far in (("later", later, False), ("anomalies", anomalies, True)):
        X = ddr.open_matrix(write_field(values, tmp_path / name, (24, 2, 4)))
        assert is_far(lambda X=X: model.transform(X)) == far


def test_it_is_given_once_when_a_result_is_written(client, tmp_path):
    X = stored(CELSIUS + KELVIN, tmp_path / "x.zarr", (500, 12))
    scores = ddr.PCA(2).fit(CELSIUS).transform(X)
    with pytest.warns(ddr.QualityWarning, match=FAR) as found:
        ddr.write_embedding(scores, tmp_path / "out.zarr")
    assert len(found) == 1


def test_strict_fails_on_it_and_publishes_nothing(run):
    ddr.save_model(ddr.PCA(2).fit(CELSIUS), "m")
    stored(CELSIUS + KELVIN, "kelvin.zarr", (500, 12))
    status, _, err = run("transform m kelvin.zarr out --strict")
    assert (status, FAR in err, Path("out/embedding").exists()) == (1, True, False)
    status, out, _ = run("transform m kelvin.zarr out --json")
    assert status == 0
    assert [each["kind"] for each in json.loads(out)["warnings"]] == ["quality"]
