"""NCA under scikit-learn's `init`, `warm_start`, `tol`, `callback` and `verbose`."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import dask_dimred as ddr
from dask_dimred import NeighborhoodComponentsAnalysis as NCA
from dask_dimred.supervised import training
from tests.support.data import rings
from tests.support.manifolds import signed_like

pytestmark = pytest.mark.filterwarnings("ignore:The loss had not settled")

X, Y = load_iris(return_X_y=True)
X = X * [1, 10, 0.1, 3]


@pytest.fixture
def standing_still(monkeypatch):
    """A fit then ends at the map that it starts from."""
    monkeypatch.setattr(training, "_FIRST_RATE", 0.0)


@pytest.mark.usefixtures("standing_still")
@pytest.mark.parametrize(
    ("init", "k", "kind"),
    [(name, 2, name) for name in ("pca", "lda", "identity")]
    + [("auto", 2, "lda"), ("auto", 3, "pca"), ("auto", 4, "identity")],
)
def test_a_named_start_is_scikit_learns_times_one_number(init, k, kind):
    expected = {
        "pca": PCA().fit(X).components_,
        "lda": LinearDiscriminantAnalysis().fit(X, Y).scalings_.T,
        "identity": np.eye(4),
    }[kind][:k]
    found = NCA(k, init=init, max_iter=1, random_state=0).fit(X, Y).components_
    found *= np.linalg.norm(expected) / np.linalg.norm(found)
    assert_allclose(signed_like(found.T, expected.T), expected.T, atol=1e-4)


@pytest.mark.usefixtures("standing_still")
def test_a_given_map_is_taken_as_it_is(tmp_path):
    start = np.random.default_rng(0).normal(size=(3, 4))
    model = NCA(init=start, max_iter=1).fit(da.from_array(X, 60), Y)
    assert_allclose(model.components_, start, rtol=1e-5)
    ddr.save_model(model, tmp_path / "nca.zarr")
    assert_array_equal(ddr.load_model(tmp_path / "nca.zarr").init, start)
    assert_allclose(NCA(init=start.tolist(), max_iter=1).fit(X, Y).components_, start, rtol=1e-5)


@pytest.mark.parametrize("options", [{"init": "random"}, {"init": "auto", "diagonal": True}])
def test_hidden_rings_are_found_from_another_start(options):
    (rows, y), (new, truth) = rings(290, 2), rings(200, 2, seed=1)
    model = NCA(random_state=0, **options).fit(rows, y)
    assert KNeighborsClassifier().fit(rows, y).score(new, truth) < 0.7
    voter = KNeighborsClassifier().fit(model.transform(rows), y)
    assert voter.score(model.transform(new), truth) > 0.95


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_warm_start_carries_on_from_the_last_fit(diagonal, request):
    model = NCA(2, diagonal=diagonal, warm_start=True, random_state=0).fit(X, Y)
    learnt = model.components_
    request.getfixturevalue("standing_still")
    assert_allclose(model.set_params(max_iter=1).fit(X, Y).components_, learnt, rtol=1e-5)
    with pytest.raises(ddr.InputError, match=r"3 feature.*warm_start"):
        model.fit(X[:, :3], Y)
    assert not np.allclose(model.set_params(warm_start=False).fit(X, Y).components_, learnt)


@pytest.mark.usefixtures("standing_still")
def test_a_warm_start_does_not_resume_from_another_map(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    rows = da.from_array(X, 60)
    model = NCA(2, warm_start=True, max_iter=1, random_state=0).fit(X, Y)
    with dask.config.set({"dimred.resume": "warm"}):
        with monkeypatch.context() as patch:
            patch.setattr(NCA, "_conclude", interrupt)
            with pytest.raises(KeyboardInterrupt):
                model.fit(rows, Y)
        model.components_ = other = model.components_[::-1].copy()
        assert_allclose(model.fit(rows, Y).components_, other, rtol=1e-5)


def test_tol_decides_when_the_loss_has_settled():
    rows, y = rings(200, 2)
    steps = [NCA(tol=tol, random_state=0).fit(rows, y).n_iter_ for tol in (1, 1e-5)]
    assert steps[0] == 4 * 25 < steps[1]


def test_each_round_is_reported(capsys):
    calls = []
    options = {"max_iter": 60, "random_state": 0}
    model = NCA(2, callback=lambda *call: calls.append(call), verbose=1, **options).fit(X, Y)
    maps, steps = zip(*calls, strict=True)
    assert steps == (25, 50, 60)
    assert any(np.array_equal(own, model.components_.ravel()) for own in maps)
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()] == [
        "0",
        "25",
        "50",
        "60",
    ]
    assert_array_equal(NCA(2, **options).fit(X, Y).components_, model.components_)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "spectral"}, "init is 'spectral'"),
        ({"init": np.zeros((2, 4))}, "no linear map"),
        ({"init": [[1, 2, 3, np.nan]]}, "no linear map"),
        ({"init": np.eye(3)}, "X has 4 feature"),
        ({"init": np.ones((5, 4))}, "no more rows"),
        ({"init": np.eye(4), "n_components": 2}, "has 4 row"),
        ({"init": "lda"}, "at most 2 component"),
        ({"init": "pca", "diagonal": True}, "mixes the features"),
        ({"tol": -1}, "tol is -1"),
        ({"callback": "print"}, "callback is 'print'"),
        ({"warm_start": "yes"}, "warm_start is 'yes'"),
        ({"verbose": -1}, "verbose is -1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        NCA(**options).fit(X, Y)


def test_a_start_that_sees_only_a_constant_feature_is_refused():
    with pytest.raises(ddr.InputError, match="all rows at one point"):
        NCA(1, init="identity").fit(np.insert(X, 0, 7, axis=1), Y)


def test_a_picture_of_the_ten_digits_classifies_at_least_as_well_as_that_of_lda():
    rows, digits = load_digits(return_X_y=True)
    train, test, known, true = train_test_split(
        rows, digits, test_size=0.5, stratify=digits, random_state=0
    )

    def accuracy(model):
        classifier = KNeighborsClassifier(3).fit(model.fit_transform(train, known), known)
        return classifier.score(model.transform(test), true)

    assert accuracy(NCA(2, random_state=0)) > accuracy(LinearDiscriminantAnalysis(n_components=2))


def test_a_picture_of_few_rows_for_their_features_does_not_start_from_the_noise_that_lda_fits():
    rng, classes = np.random.default_rng(0), np.arange(700) % 5
    rows = rng.normal(size=(700, 180)) + 0.4 * rng.normal(size=(5, 180))[classes]

    def accuracy(model):
        places = model.fit(rows[:200], classes[:200]).transform(rows)
        classifier = KNeighborsClassifier(3).fit(places[:200], classes[:200])
        return classifier.score(places[200:], classes[200:])

    lda = accuracy(LinearDiscriminantAnalysis(n_components=2))
    assert accuracy(NCA(2, random_state=0)) > lda + 0.25
