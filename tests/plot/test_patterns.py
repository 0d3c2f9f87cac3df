import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_allclose

import isotrope as iso
from tests.oracles import table


def truncated(rows, k):
    u, s, vt = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    return rows.mean(axis=0) + u[:, :k] * s[:k] @ vt[:k]


@pytest.fixture
def pixels():
    return np.random.default_rng(0).random((50, 36))


@pytest.mark.parametrize("model", [iso.PCA(2), iso.Whitening(n_components=2)])
def test_the_scree_plot_has_the_eigenvalues_that_were_left_out_too(cloud, flat, model):
    ax = iso.plot.scree(model.fit(cloud), ax=flat)
    eigenvalues = np.linalg.eigvalsh(np.cov(cloud.T))[::-1]
    assert_allclose([bar.get_height() for bar in ax.patches], eigenvalues / eigenvalues.sum())
    assert [len(bars) for bars in ax.containers] == [2, 4]


def test_a_long_scree_plot_adds_up_to_everything(mnist):
    ax = iso.plot.scree(iso.PCA(0.9).fit(mnist[:900]))
    assert ax.get_xscale() == "log"
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(1)


def test_factors_show_their_eigenvalues_against_noise_and_sorted_loadings():
    items = table("bfi").filter(regex=r"^[ACENO]\d").dropna()
    factors = iso.FactorAnalysis(3, rotation="varimax").fit(items)
    eigenvalues, kept, noise = (line.get_ydata() for line in iso.plot.scree(factors).lines)
    assert_allclose(eigenvalues, np.linalg.eigvalsh(items.corr())[::-1])
    draws = np.random.default_rng(0).standard_normal((60, 25, len(items)))
    assert_allclose(noise, np.quantile([np.linalg.eigvalsh(np.corrcoef(x))[::-1] for x in draws], 0.95, 0), atol=0.03)
    assert len(kept) == 3
    ax = iso.plot.components(factors)
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    assert_allclose(ax.images[0].get_array(), factors.loadings_[items.columns.get_indexer(names)])
    assert sorted(names) == sorted(items)
    assert (np.diff(np.abs(ax.images[0].get_array()).argmax(axis=1)) >= 0).all()


def test_a_square_width_is_an_image_only_on_request(pixels):
    pca = iso.PCA(5).fit(pixels)
    assert iso.plot.components(pca).images[0].get_array().shape == (36, 5)
    tiles = iso.plot.components(pca, image_shape="square").images
    axis = pca.components_[1].reshape(6, 6)
    assert len(tiles) == 5
    assert_allclose(tiles[1].get_array(), colormaps["RdBu_r"](0.5 + axis / 2 / axis.max())[..., :3], atol=0.02)


def test_a_file_of_images_knows_their_shape(pixels, tmp_path):
    np.save(tmp_path / "images.npy", pixels.reshape(50, 4, 9))
    assert iso.plot.components(iso.PCA(2).fit(tmp_path / "images.npy")).images[0].get_array().shape == (4, 9, 3)


@pytest.mark.parametrize("model", [iso.PCA(), iso.PCA(whiten=True), iso.Whitening()])
@pytest.mark.parametrize("shape", [(4, 9), (6, 2, 3), (3, 2, 6)])
def test_rebuilt_images_are_the_truncated_svd(pixels, flat, model, shape):
    tiles = iso.plot.reconstruction(model.fit(pixels), pixels, [2, 36], n=1, image_shape=shape, ax=flat).images
    for tile, row in zip(tiles, [pixels[0], truncated(pixels, 2)[0], pixels[0]], strict=True):
        image = np.atleast_3d(np.clip((row - pixels[0].min()) / np.ptp(pixels[0]), 0, 1).reshape(shape))
        assert_allclose(tile.get_array(), np.moveaxis(image, 0, 2) if shape[0] == 3 else image * np.ones(3), atol=1e-8)


def test_other_rows_are_rebuilt_as_lines_and_dropped_ones_skipped(cloud, flat):
    cloud[0, 0] = np.nan
    ax = iso.plot.reconstruction(iso.PCA(missing="drop").fit(cloud), cloud, 3, ax=flat)
    assert_allclose([line.get_ydata() for line in ax.lines], [cloud[1], truncated(cloud[1:], 3)[0]])


@pytest.mark.parametrize("shape", [(5, 5), "round", 6, (36,), (2, 9, 2), (-6, -6), True])
def test_a_shape_that_does_not_fit_is_refused(pixels, shape):
    with pytest.raises(iso.InputError, match="image_shape"):
        iso.plot.components(iso.PCA(2).fit(pixels), image_shape=shape)


def test_more_components_than_were_kept_are_refused(pixels):
    with pytest.raises(iso.InputError, match="k must be a whole number, from 1 to 2"):
        iso.plot.reconstruction(iso.PCA(2).fit(pixels), pixels, [1, 3])
