"""Names with `[`, `*` and `?`, on a disk, in memory and on an S3 server."""

import gc
import json
import uuid

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from zarr.storage import FsspecStore, WrapperStore

import dask_dimred as ddr
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.storage.scratch import Scratch
from tests.support import exact
from tests.support.data import decaying
from tests.support.fields import cells, write_cells
from tests.support.s3 import s3_server

pytestmark = pytest.mark.xdist_group("s3")

ROWS = decaying(40)
# As patterns, the first three match "a1", and the last is malformed.
NAMES = ["a[1]", "a*", "a?", "a**[z-a]"]


class Place:
    """An empty folder or bucket, seen through calls that take no pattern."""

    def __init__(self, url, options):
        self.url, self.options = url, options
        self.files, self.root = fsspec.url_to_fs(url, **options)

    def contents(self, name):
        self.files.invalidate_cache()
        top = f"{self.root}/{name}"
        return {at.removeprefix(top): self.files.cat_file(at) for at in self.files.find(top)}

    def fill(self, name, contents):
        for key, data in contents.items():
            self.files.pipe_file(f"{self.root}/{name}{key}", data)

    def read(self, name, key):
        options = self.options if self.url.startswith("s3") else None
        return zarr.open_group(f"{self.url}/{name}", mode="r", storage_options=options)[key][:]


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(params=["disk", "memory", "s3"])
def place(request, tmp_path):
    if request.param == "s3":
        server = request.getfixturevalue("s3")
        return Place(server.bucket(), server.options)
    if request.param == "disk":
        return Place(str(tmp_path / "place"), {"auto_mkdir": True})
    return Place(f"memory://{uuid.uuid4().hex}", {})


@pytest.mark.parametrize("name", NAMES)
def test_replacing_an_output_touches_that_alone_and_leaves_no_litter(place, name):
    how = {"storage_options": place.options, "overwrite": True}
    for own in ("a1", name):
        ddr.write_embedding(ROWS, f"{place.url}/{own}", **how)
    neighbour = place.contents("a1")
    ddr.write_embedding(-ROWS, f"{place.url}/{name}", **how)
    assert place.contents("a1") == neighbour
    assert set(place.contents(name)) == {"/zarr.json", "/embedding/zarr.json", "/embedding/c.0.0"}
    assert_array_equal(place.read(name, "embedding"), -ROWS)
    assert_array_equal(ddr.open_matrix(f"{place.url}/{name}", storage_options=place.options), -ROWS)


def test_a_model_in_a_wrapped_store_spares_its_neighbour():
    place = Place(f"memory://{uuid.uuid4().hex}", {})
    stores = [WrapperStore(FsspecStore.from_url(f"{place.url}/{at}/m")) for at in ("a1", "a[1]")]
    for store in stores:
        ddr.save_model(ddr.PCA(2).fit(ROWS), store)
    neighbour = place.contents("a1")
    ddr.save_model(ddr.StandardScaler().fit(ROWS), stores[1], overwrite=True)
    assert place.contents("a1") == neighbour
    assert not any("components" in key for key in place.contents("a[1]"))
    # Zarr 3.1.4 cannot make a wrapper read-only.
    saved = WrapperStore(FsspecStore.from_url(f"{place.url}/a[1]/m", read_only=True))
    assert_allclose(ddr.load_model(saved).mean_, ROWS.mean(axis=0))


def test_writing_in_place_spares_the_neighbour(place, tmp_path):
    write_cells(cells(), tmp_path / "cells", values_in_chunk=5000)
    place.fill("a[1]", Place(str(tmp_path), {}).contents("cells"))
    store, how = f"{place.url}/a[1]", {"storage_options": place.options}
    X = ddr.open_matrix(store, **how)
    ddr.write_anndata(ddr.PCA(3).fit(X), X, store, **how)
    neighbour = place.contents("a[1]/obsm")
    place.fill("a1/obsm", neighbour)
    with dask.config.set({"dimred.scratch": f"memory://{uuid.uuid4().hex}/{NAMES[-1]}"}):
        ddr.write_anndata(ddr.PCA(2).fit(X), X, store, overwrite=True, **how)
    assert place.contents("a1/obsm") == neighbour
    assert not any(".dimred" in key for key in place.contents("a[1]"))
    expected = PCA(2).fit_transform(cells().X.toarray())
    assert_allclose(place.read("a[1]", "obsm/X_pca"), expected, atol=1e-9)


def test_an_input_and_an_output_in_a_folder_with_a_question_mark_are_apart():
    place = Place(f"memory://{uuid.uuid4().hex}", {})
    ddr.write_embedding(ROWS, f"{place.url}/why?/in")
    X = ddr.open_matrix(f"{place.url}/why?/in")
    ddr.write_embedding(-X, f"{place.url}/why?/out")
    assert_array_equal(place.read("why?/out", "embedding"), -ROWS)
    with pytest.raises(ddr.InputError, match=r"why\?/in/out lies inside"):
        ddr.write_embedding(X, f"{place.url}/why?/in/out")


def scratch_at(place, name):
    settings = {"dimred.scratch": f"{place.url}/{name}", "dimred.scratch-options": place.options}
    return dask.config.set(settings)


@pytest.mark.parametrize("name", ["a[1]", "a*"])
def test_scratch_folders_go_and_those_of_the_neighbour_stay(place, name):
    note = json.dumps({"locked_on": None, "time": 0}).encode()
    dead = {f"/dask-dimred-{'0' * 32}/{at}": note for at in ("in-use", "rows.0")}
    for own in ("a1", name):
        place.fill(own, dead)
    with scratch_at(place, name):
        search = ddr.NearestNeighbors(2).fit(da.from_array(ROWS))
        assert_array_equal(search.kneighbors()[1], exact.nearest(ROWS, 2)[1])
    del search
    gc.collect()
    assert (place.contents(name), place.contents("a1")) == ({}, dead)


def test_stages_go_and_those_of_the_neighbour_stay(place):
    for name in ("a1", "a[1]"):
        with scratch_at(place, name), CheckpointStore("0abc", "first") as archive:
            archive.save("stage", np.arange(3), {})
    neighbour = place.contents("a1")
    with scratch_at(place, "a[1]"), CheckpointStore("0abc", "first") as archive:
        assert_array_equal(archive.load("stage")["value"], [0, 1, 2])
        archive.forget("")
    assert (place.contents("a[1]"), place.contents("a1")) == ({}, neighbour)


def test_colons_in_a_scratch_folder_are_no_chain_of_urls(tmp_path):
    with dask.config.set({"dimred.scratch": str(tmp_path / "run::1")}):
        folder = Scratch()
    folder.write("rows", b"abc")
    assert [path.read_bytes() for path in (tmp_path / "run::1").glob("*/rows")] == [b"abc"]
