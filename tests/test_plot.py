"""Pictures, and the report that holds them."""

import base64
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from tests.support.data import decaying, stored
from tests.support.fields import cells, ocean, write_cells

POINTS = np.random.default_rng(0).normal(size=(60_000, 3))
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_workers_count_each_row_once(client, ax):
    points = np.vstack([POINTS, [np.nan] * 3])
    ddr.plot.embedding(da.from_array(points, (17_000, 2)), components=(2, 0), bins=30, ax=ax)
    left, right, bottom, top = ax.images[0].get_extent()
    counts, *_ = np.histogram2d(POINTS[:, 0], POINTS[:, 2], 30, [(bottom, top), (left, right)])
    assert_array_equal(ax.images[0].get_array().filled(0), counts)


def test_a_value_is_shown_by_its_mean(ax):
    ddr.plot.embedding(POINTS, da.from_array(POINTS[:, 1], 7000), bins=50, ax=ax)
    shown = ax.images[0]
    centres = np.linspace(*shown.get_extent()[2:], 101)[1::2]
    assert np.ma.allclose(shown.get_array(), centres[:, None], atol=centres[1] - centres[0])


_COUNTS = np.ma.masked_less(np.arange(1200).reshape(30, 40), 50)
_GRID = xr.DataArray(POINTS[:1200].reshape(30, 40, 3), dims=["y", "x", "component"])


@pytest.mark.parametrize(
    ("Z", "color"),
    [
        (_GRID.transpose("component", ...), _COUNTS),
        (_GRID, xr.DataArray(_COUNTS, dims=["y", "x"]).T),
        (POINTS[:1200], pd.Series(_COUNTS.ravel()).astype("Int64").astype(object)),
        (POINTS[:1200], da.from_array(_COUNTS.astype(float), 20)),
    ],
    ids=["components first", "turned", "nullable", "masked"],
)
def test_each_form_of_the_same_values_gives_the_same_picture(Z, color):
    plain = POINTS[:1200], _COUNTS.astype(float).filled(np.nan).ravel()
    found, expected = (
        ddr.plot.embedding(*given, bins=9, ax=Figure().subplots()).images[0].get_array()
        for given in ((Z, color), plain)
    )
    assert_allclose(found.filled(-1), expected.filled(-1))


def test_north_is_up_whatever_the_longitudes():
    field = ocean(land=False)
    for lon in ((field.lon + 180) % 360 - 180, np.roll(field.lon, 1) % 7):
        (ax,) = ddr.plot.components(
            ddr.PCA(1).fit(field.assign_coords(lon=lon)), figure=Figure()
        ).axes
        assert ax.get_ylim() == (-87.5, 62.5)


def test_labels_have_the_colours_of_their_legend(ax):
    labels = np.where(POINTS[:, 0] > 0, "_right $", "left").astype(object)
    labels[POINTS[:, 1] > 3] = None
    ddr.plot.embedding(da.from_array(POINTS, 20_000), labels, bins=21, ax=ax)
    legend, image = ax.get_legend(), ax.images[0].get_array()
    assert [at.get_text() for at in legend.get_texts()] == [r"_right \$", "left", "(other or none)"]
    for patch, column in zip(legend.get_patches(), (14, 6), strict=False):
        assert_allclose(image[10, column, :3], patch.get_facecolor()[:3])


@pytest.mark.filterwarnings("ignore:.*NaN in every row")
def test_components_as_maps_images_and_genes(tmp_path):
    model = ddr.PCA(2).fit(ocean())
    maps = ddr.plot.components(model, figure=Figure()).axes
    assert_array_equal(maps[1].collections[0].get_array().mask, ocean()[0].isnull())
    assert (maps[0].get_xlabel(), maps[0].get_ylim()[0]) == ("lon", -87.5)
    flat = ddr.PCA(4).fit(decaying())
    (image,) = ddr.plot.components(flat, 1, shape=(3, 4), figure=Figure()).axes[0].images
    assert_allclose(image.get_array().ravel(), flat.components_[0])
    genes = ddr.PCA(1).fit(ddr.open_matrix(write_cells(cells(), tmp_path)))
    top = ddr.plot.components(genes, figure=Figure()).axes[0].get_yticklabels()[-1].get_text()
    assert top == genes.feature_names_in_[genes.components_.argmax()]


def test_curves_show_the_fitted_figures():
    pca, y = ddr.PCA(4).fit(decaying()), decaying()[:, 0] > decaying()[:, 0].mean()
    choice = ddr.select_n_components(ddr.PCA(), decaying(), y, candidates=[1, 4], random_state=0)
    kept = pca.explained_variance_ratio_.cumsum()
    for draw, given, expected in [
        (ddr.plot.spectrum, pca, kept),
        (ddr.plot.residual_variance, pca, 1 - kept),
        (ddr.plot.selection, choice, choice.mean_scores[:, 0]),
    ]:
        assert_allclose(draw(given, ax=Figure().subplots()).lines[0].get_ydata(), expected)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: ddr.plot.embedding(POINTS[:, :1]), "has 1 column"),
        (lambda: ddr.plot.embedding(POINTS, [1, 2]), "one label or number for each"),
        (lambda: ddr.plot.embedding(POINTS, components=2), "two of its columns"),
        (lambda: ddr.plot.embedding(_GRID, _COUNTS.T), "30 x 40 rows"),
        (lambda: ddr.plot.components(ddr.PCA(2).fit(POINTS), shape=3), "product is 3"),
        (lambda: ddr.plot.spectrum(ddr.PCA()), "Give a fitted model"),
        (lambda: ddr.plot.components(ddr.KernelPCA(2).fit(decaying())), "Give a linear one"),
    ],
)
def test_what_cannot_be_drawn(draw, message):
    with pytest.raises(ddr.InputError, match=message):
        draw()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ddr.InputError, match=r"dask-dimred\[plot\]"):
        ddr.plot.embedding(POINTS)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.sources = "", []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}\n"


@pytest.fixture
def report(run):
    values = decaying()
    values[:, 3] = np.nan
    stored(values, "<b>&.zarr", (25, 12), name="X")
    labels = zarr.create_array("<b>&.zarr", name="y", shape=120, dtype=str)
    labels[:] = [MARKUP, "$x^$ 細胞\x01"] * 60
    line = "reduce <b>&.zarr out --key X --n-components 3 --labels y --model m --report r/r.html"
    assert run(line)[0] == 0
    return Path("r/r.html").resolve(), line


def test_a_report_is_whole_and_keeps_text_as_text(report, run):
    path, line = report
    page = Page(path.read_text("utf-8"))
    assert all(part in page.text for part in ["<b>&.zarr/X", "What to do", "covariance\n"])
    assert f"{ddr.load_model('m').explained_variance_ratio_[0]:.4g}, " in page.text
    assert [source.partition(",")[0] for source in page.sources] == [
        "data:image/svg+xml;base64"
    ] * 3
    picture = ElementTree.fromstring(base64.b64decode(page.sources[0].partition(",")[2]))
    assert {MARKUP, "$x^$ 細胞 "} <= set(picture.itertext())

    first = path.read_bytes()
    assert ("up to date" in run(line)[1], path.read_bytes()) == (True, first)
    assert "up to date" in run(line.replace("--labels y", ""))[1]
    assert path.read_bytes() != first
    path.unlink()
    assert "up to date" in run(line)[1]
    assert len(Page(path.read_text("utf-8")).sources) == 3
    path.write_text("my own page")
    assert (run(f"{line} --overwrite")[0], path.read_text()) == (2, "my own page")


def test_labels_that_cannot_colour_a_report_are_refused_first(run):
    stored(decaying(), "y.zarr", (25, 12), name="X")
    status, _, err = run("reduce y.zarr out --n-components 2 --labels X --report r.html")
    assert (status, "one value for each" in err, Path("out").exists()) == (2, True, False)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_shows_the_report(report, tmp_path):
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "dump-dom"]
    flags += [f"user-data-dir={tmp_path}/profile", *["no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *(f"--{flag}" for flag in flags), report[0].as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert len(re.findall("<img ", shown)) == 3
    assert "&lt;b&gt;&amp;.zarr" in shown


def test_the_labels_of_small_coordinates_do_not_run_together():
    Z = np.random.default_rng(0).uniform([-0.0077, -0.011], [0.0124, 0.021], (500, 2))
    ax = ddr.plot.embedding(Z, np.resize(["pullover", "coat"], 500))
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
