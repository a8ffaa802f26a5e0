import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import config_context, decomposition, preprocessing
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import counts, decaying, sparse_blocks


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("with_mean", [True, False])
@pytest.mark.parametrize("with_std", [True, False])
def test_every_option_matches_scikit_learn_and_can_be_undone(with_mean, with_std):
    values, options = decaying(), {"with_mean": with_mean, "with_std": with_std}
    ours = ddr.StandardScaler(**options).fit(da.from_array(values, (35, 5)))
    theirs = preprocessing.StandardScaler(**options).fit(values)
    assert_allclose(ours.transform(values), theirs.transform(values), atol=1e-12)
    assert_allclose(ours.inverse_transform(ours.transform(values)), values, atol=1e-12)
    assert ours.n_samples_seen_ == 120
    if with_std:
        assert_allclose(ours.var_, theirs.var_)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_sparse_data_stay_sparse_in_their_own_class(kind):
    scaler = ddr.StandardScaler(with_mean=False)
    lazy = scaler.fit_transform(sparse_blocks(counts(), (35, 12), kind))
    for result in (scaler.transform(kind(counts())), lazy.blocks[0].compute()):
        assert type(result) is kind
    assert lazy.compute().nnz == np.count_nonzero(counts())


def test_centring_sparse_data_is_refused_in_fit_and_in_transform():
    for call in (ddr.StandardScaler().fit, ddr.StandardScaler().fit(counts()).transform):
        with pytest.raises(ddr.InputError, match="with_mean=False"):
            call(sp.csr_array(counts()))


def test_a_pipeline_with_pca_stays_lazy():
    Z = make_pipeline(ddr.StandardScaler(), ddr.PCA(3)).fit_transform(da.from_array(decaying(), 35))
    theirs = make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(3))
    assert isinstance(Z, da.Array)
    assert_allclose(Z.compute(), theirs.fit_transform(decaying()), atol=1e-9)


def test_sparse_blocks_that_pose_as_dense_are_not_left_uncentred():
    X = da.from_array(counts(), (35, 12)).map_blocks(sp.csr_array, meta=np.empty((0, 0)))
    with pytest.raises(ddr.InputError, match="declares dense blocks"):
        ddr.StandardScaler().fit_transform(X).compute()


@pytest.mark.parametrize("method", ["fit", "fit_transform", "partial_fit"])
def test_weights_of_rows_are_refused_by_name(method):
    X, model = np.arange(6.0).reshape(3, 2), ddr.StandardScaler()
    with pytest.raises(ddr.InputError, match=r"no sample_weight.*repeat the rows"):
        getattr(model, method)(X, sample_weight=[1, 2, 3])
    getattr(model, method)(X, sample_weight=None)
    assert_allclose(model.mean_, [2, 3])


def test_routed_weights_pass_the_scaler_by():
    X, y, weights = np.split(np.random.default_rng(0).random((20, 4)), [2, 3], axis=1)

    def coefficients(scaler):
        steps = make_pipeline(scaler, Ridge().set_fit_request(sample_weight=True))
        return steps.fit(X, y, sample_weight=weights.ravel())[-1].coef_

    with config_context(enable_metadata_routing=True):
        expected = coefficients(preprocessing.StandardScaler().set_fit_request(sample_weight=False))
        assert_allclose(coefficients(ddr.StandardScaler()), expected)
        declined = ddr.StandardScaler().set_fit_request(sample_weight=False)
        assert_allclose(coefficients(declined), expected)
