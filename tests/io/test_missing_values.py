"""Values that mean missing: those that a format marks, and those that only the user knows."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from tests.support.data import stored
from tests.support.fields import cells, write_cells

pytestmark = pytest.mark.usefixtures("small_blocks")

NUMBERS = np.arange(-60, 60).reshape(30, 4)
CALLS = np.random.default_rng(0).choice([0, 1, 2, -1, -2], (40, 9), p=[0.3, 0.3, 0.3, 0.07, 0.03])


def variable(path, values, attributes, *, name="v", dims=("t", "x"), **options):
    if options.get("zarr_format") == 2:
        attributes = {**attributes, "_ARRAY_DIMENSIONS": list(dims)}
    else:
        options["dimension_names"] = dims
    stored(values, path, (7, 3), name=name, attributes=attributes, **options)
    return path


def forms(path, name="v"):
    """Give the store, and what xarray makes of it: lazy and in memory."""
    lazy = xr.open_zarr(path, consolidated=False)[name]
    return path, lazy, lazy.compute()


def between(values, low, high):
    return np.where((low <= values) & (values <= high), values, np.nan)


@pytest.mark.parametrize(
    ("dtype", "attributes", "expected"),
    [
        ("f4", {"valid_range": [-10.0, 20.0]}, between(NUMBERS, -10, 20)),
        ("i2", {"valid_min": 0}, between(NUMBERS, 0, 99)),
        ("i1", {"valid_max": [7]}, between(NUMBERS, -99, 7)),
        ("i2", {"valid_range": "-5, 5"}, between(NUMBERS, -5, 5)),
        ("i2", {"nodata": -60}, between(NUMBERS, -59, 99)),
        ("i2", {"valid_range": [0, 9], "scale_factor": -0.5}, between(NUMBERS, 0, 9) * -0.5),
        (
            "i2",
            {"valid_range": [0, 9], "scale_factor": 0.1, "add_offset": 273.15, "_FillValue": 4},
            np.where(NUMBERS == 4, np.nan, between(NUMBERS, 0, 9)) * 0.1 + 273.15,
        ),
        (
            "i2",  # floats that only the unpacked values can be
            {"valid_range": [272.15, 275.15], "scale_factor": 0.1, "add_offset": 273.15},
            between(NUMBERS, -10, 20) * 0.1 + 273.15,
        ),
        (
            "i1",  # and those that only the packed can be
            {"valid_range": [-50.0, 50.0], "scale_factor": 0.01},
            between(NUMBERS, -50, 50) * 0.01,
        ),
        ("i1", {"valid_range": [1, -6], "_Unsigned": "true"}, between(NUMBERS % 256, 1, 250)),
    ],
)
def test_what_the_attributes_mark_is_missing(dtype, attributes, expected, tmp_path):
    for X in forms(variable(tmp_path, NUMBERS.astype(dtype), attributes)):
        assert_allclose(ddr.open_matrix(X), expected, rtol=1e-6)
    assert_allclose(ddr.open_labels(tmp_path, "v"), expected, rtol=1e-6)


def test_a_range_that_xarray_has_carried_over_is_only_doubted(tmp_path):
    packed = variable(tmp_path, NUMBERS.astype("i2"), {"valid_min": -60, "scale_factor": 2.0})
    derived = forms(packed)[1].astype("f4").assign_attrs(valid_min=-60)
    with pytest.warns(ddr.QualityWarning, match="xarray keeps valid_range"):
        assert_array_equal(ddr.open_matrix(derived), 2 * NUMBERS)
    assert_array_equal(ddr.open_matrix(derived, missing_values=()), 2 * NUMBERS)


@pytest.mark.parametrize(
    "words", [{"valid_max": "N/A"}, {"nodata": "None"}, {"valid_range": "any"}]
)
def test_attributes_in_words_mark_nothing(words, tmp_path):
    assert_array_equal(ddr.open_matrix(variable(tmp_path, NUMBERS, words)), NUMBERS)


def test_weights_have_their_markers_too(tmp_path):
    weights = forms(variable(tmp_path / "w", np.arange(4.0)[None], {"valid_max": 2}))[1][0]
    X = ddr.open_matrix(variable(tmp_path / "in", NUMBERS, {}), weights=weights)
    assert_array_equal(X, NUMBERS * [0, 1, 2, np.nan])


def test_a_model_of_format_2_goes_on_reading_markers_as_data(tmp_path):
    model = ddr.PCA(1).fit(ddr.open_matrix(variable(tmp_path / "a", NUMBERS, {})))
    ddr.save_model(model, tmp_path / "model")
    root = json.loads((tmp_path / "model/zarr.json").read_text())
    del root["attributes"]["dimred_model"]["fitted"]["preprocessing_"]["preprocessing"][
        "knows_markers"
    ]
    (tmp_path / "model/zarr.json").write_text(json.dumps(root))
    X = ddr.open_matrix(variable(tmp_path / "b", NUMBERS, {"valid_min": -58}))
    with pytest.warns(ddr.QualityWarning, match="took those for data"):
        Z = ddr.load_model(tmp_path / "model").transform(X).compute()
    assert_allclose(Z, PCA(1).fit_transform(NUMBERS), atol=1e-9)


def test_several_markers_at_once(tmp_path):
    variable(tmp_path, NUMBERS.astype("f4"), {"missing_value": [-60, -59], "_FillValue": -58})
    assert_array_equal(ddr.open_matrix(tmp_path), between(NUMBERS, -57, 99))


def test_a_range_that_holds_all_values_changes_no_number(tmp_path):
    X = ddr.open_matrix(variable(tmp_path, NUMBERS.astype("i2"), {"valid_range": [-60, 59]}))
    assert_array_equal(X.compute(), NUMBERS.astype(float), strict=True)


def test_a_range_that_could_be_packed_or_not_masks_only_what_both_exclude(tmp_path):
    attributes = {"valid_range": [-20.0, 20.0], "scale_factor": 0.5}
    X = ddr.open_matrix(variable(tmp_path, NUMBERS.astype("i2"), attributes))
    with pytest.warns(ddr.QualityWarning, match="may lie outside its valid range"):
        assert_array_equal(X, between(NUMBERS, -40, 40) / 2)


@pytest.mark.parametrize("name", ["call_genotype", "call_DP"])
def test_vcf_zarr_has_markers_of_its_own(name, tmp_path):
    dims = ("variants", "samples")
    variable(tmp_path, CALLS.astype("i1"), {}, name=name, dims=dims, zarr_format=2, fill_value=None)
    zarr.open_group(tmp_path).attrs["vcf_zarr_version"] = "0.4"
    for X in forms(tmp_path, name)[: 3 if name == "call_genotype" else 1]:
        assert_array_equal(ddr.open_matrix(X), between(CALLS, 0, 2))
        assert_array_equal(ddr.open_matrix(X, missing_values=2), between(CALLS, 0, 1))
        assert_array_equal(ddr.open_matrix(X, missing_values=()), CALLS)


@pytest.mark.parametrize(
    ("marker", "dtype", "options"),
    [
        (0, "u2", {"zarr_format": 2, "fill_value": 0}),
        (-9999, "f4", {"fill_value": -9999}),
        (255, "u1", {"fill_value": 255}),
        (-1, "i1", {"dims": ("samples", "variants")}),
        (9.969209968386869e36, "f4", {}),
    ],
    ids=["zero-in-format-2", "fill", "byte-fill", "variants", "netcdf"],
)
def test_what_may_be_a_marker_is_reported_only_if_it_occurs(marker, dtype, options, tmp_path):
    values = (NUMBERS + 61).astype(dtype)
    assert_array_equal(ddr.open_matrix(variable(tmp_path / "clean", values, {}, **options)), values)
    values[-1, -1] = marker
    path = variable(tmp_path / "in", values, {}, **options)
    with pytest.warns(ddr.QualityWarning, match=r"in/v holds .* missing_values=\[\]") as heard:
        ddr.StandardScaler().fit(ddr.open_matrix(path))
    assert len(heard) == 1
    assert_array_equal(ddr.open_matrix(path, missing_values=marker), between(NUMBERS + 61, 1, 119))
    model = ddr.StandardScaler(with_std=False).fit(ddr.open_matrix(path, missing_values=()))
    assert np.isfinite(model.transform(ddr.open_matrix(path))).all()


def test_integers_that_xarray_wrote_raise_no_doubt(tmp_path):
    for zarr_format in (2, 3):
        data = xr.Dataset({"v": (("t", "x"), NUMBERS)})
        data.to_zarr(tmp_path, mode="w", zarr_format=zarr_format, consolidated=False)
        assert_array_equal(ddr.open_matrix(tmp_path), NUMBERS)


def test_a_saved_model_marks_new_data_in_their_stored_numbers(tmp_path):
    packing = {"scale_factor": 0.1, "add_offset": 3.0}
    halves = [
        variable(tmp_path / at, own, packing)
        for at, own in zip("ab", np.split(CALLS, 2), strict=True)
    ]
    X = ddr.open_matrix(halves, missing_values=np.array([-2, -1]), missing="fill")
    ddr.save_model(ddr.PCA(2).fit(X), tmp_path / "model")
    rows = pd.DataFrame(between(CALLS, 0, 2) * 0.1 + 3)
    expected = PCA(2).fit_transform(rows.fillna(rows.mean()))[20:]
    model = ddr.load_model(tmp_path / "model")
    for new in forms(halves[1]):
        assert_allclose(model.transform(ddr.open_matrix(new)), expected, atol=1e-9)
        some = ddr.open_matrix(new, obs_mask=np.arange(20) > 4, missing_values=[-1, -2])
        assert_allclose(model.transform(some), expected[5:], atol=1e-9)
    assert_allclose(model.transform(new), expected, atol=1e-9)
    with pytest.raises(ddr.InputError, match=r"missing_values=\[0\], which differs"):
        model.transform(ddr.open_matrix(halves[1], missing_values=0))


def test_new_data_may_have_a_marker_that_the_model_never_met(tmp_path):
    model = ddr.PCA(1).fit(ddr.open_matrix(variable(tmp_path / "a", NUMBERS, {})))
    new = variable(tmp_path / "b", np.where(NUMBERS < -56, 999, NUMBERS), {})
    Z = model.transform(ddr.open_matrix(new, missing_values=999)).compute()
    assert list(np.flatnonzero(np.isnan(Z))) == [0]


@pytest.mark.parametrize("given", ["-1", [1, None], True])
def test_markers_are_numbers(given, tmp_path):
    with pytest.raises(ddr.InputError, match="Give a number, a list"):
        ddr.open_matrix(variable(tmp_path, NUMBERS, {}), missing_values=given)


def test_a_sparse_matrix_takes_none(tmp_path):
    with pytest.raises(ddr.InputError, match="missing_values is for dense data"):
        ddr.open_matrix(write_cells(cells(), tmp_path), missing_values=1)


def test_the_flag_and_the_job_key(run, tmp_path):
    variable("in", CALLS, {}, dims=("samples", "variants"))
    status, _, err = run("reduce in out --n-components 2 --strict")
    assert (status, "--missing-values none" in err) == (1, True)
    assert run("reduce in all --n-components 2 --strict --missing-values none --model m")[0] == 0
    assert run("transform m in again --strict")[0] == 0
    assert (
        run("reduce in out --n-components 2 --strict --missing-values -1,-2 --missing fill")[0] == 0
    )
    rows = pd.DataFrame(between(CALLS, 0, 2))
    expected = PCA(2).fit_transform(rows.fillna(rows.mean()))
    assert_allclose(ddr.open_matrix("out"), expected, atol=1e-9)
    (tmp_path / "job.toml").write_text(
        '[input]\nstore = "in"\nmissing_values = [-2, -1]\nmissing = "fill"\n'
        '[[step]]\nmethod = "pca"\nn_components = 2\n[output]\nstore = "out"'
    )
    assert json.loads(run("run job.toml --json")[1])["unchanged"]


@pytest.mark.parametrize("layout", ["csr", "dense"])
def test_values_that_cannot_be_counts(layout, tmp_path):
    steps = {"normalize_total": 100, "log1p": True}
    raw = cells(layout=layout, dtype="f4")
    model = ddr.PCA(2).fit(ddr.open_matrix(write_cells(raw, tmp_path / "raw"), **steps))
    raw.X = raw.X * 0.37
    path = write_cells(raw, tmp_path / "scaled")
    with pytest.warns(ddr.QualityWarning, match="are for counts"):
        ddr.PCA(2).fit(ddr.open_matrix(path, **steps))
    with pytest.warns(ddr.QualityWarning, match="are for counts"):
        model.transform(ddr.open_matrix(path)).compute()
    ddr.PCA(2).fit(ddr.open_matrix(path, log1p=True))  # as is usual after normalising
