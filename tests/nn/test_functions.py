"""The stateless passes, against torch, finite differences and the chain rule."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from isotrope.core.errors import InputError
from isotrope.nn import batch_norm_backward, batch_norm_forward

# Between them: lanes, folded lanes with a ragged end, several strips and blocks, short and long runs.
SHAPES = [
    ((33, 1030), 1),
    ((301, 2500), 1),
    ((70001, 3), -1),
    ((9, 5, 3), 1),
    ((37, 50, 7, 7), 1),
    ((1, 4, 2100), 1),
    ((5, 70, 31, 33), 1),
    ((7, 19, 21, 24), -1),
    ((3, 4, 5, 6, 7), 2),
    ((6, 40), 0),
]
LAYOUTS = [((4096, 4), 1), ((64, 4, 64), 1), ((4, 4, 32, 32), 1), ((4, 32, 32, 4), -1)]


def problem(shape, axis=1, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    x, dy = (rng.normal(size=(2, *shape)) * 2 + 1).astype(dtype)
    return x, dy, rng.normal(size=shape[axis]), rng.normal(size=shape[axis])


def ours(x, dy, gamma=None, beta=None, **options):
    channels = x.shape[options.get("axis", 1)]
    gamma, beta = np.ones(channels) if gamma is None else gamma, np.zeros(channels) if beta is None else beta
    y, saved = batch_norm_forward(x, gamma, beta, **options)
    return y, *batch_norm_backward(dy, saved)


def torchs(x, dy, gamma, beta, axis=1, mean=None, var=None):
    leaves = [torch.tensor(np.array(values, float), requires_grad=True) for values in (x, gamma, beta)]
    statistics = (None, None) if mean is None else (torch.tensor(mean), torch.tensor(var))
    batch = leaves[0].movedim(axis, 1).contiguous()
    y = torch.nn.functional.batch_norm(batch, *statistics, *leaves[1:], training=mean is None).movedim(1, axis)
    gradients = torch.autograd.grad(y, leaves, torch.tensor(np.array(dy, float)))
    return [tensor.detach().numpy() for tensor in (y, *gradients)]


def by_the_chain_rule(x, dy, gamma, beta, eps):
    """One node of the graph at a time, in long double."""
    x, dy, n = x.astype(np.longdouble), dy.astype(np.longdouble), len(x)
    centred = x - x[0] - (x - x[0]).mean(axis=0)
    sd = np.sqrt((centred**2).mean(axis=0) + eps)
    normalised = centred / sd
    d_normalised = dy * gamma
    d_sd = -(d_normalised * centred).sum(axis=0) / sd**2
    d_var = d_sd / (2 * sd)
    d_centred = d_normalised / sd + 2 * centred * d_var / n
    dx = d_centred - d_centred.sum(axis=0) / n
    return gamma * normalised + beta, dx, (dy * normalised).sum(axis=0), dy.sum(axis=0)


def assert_agree(got, expected, tolerance):
    for mine, theirs in zip(got, expected, strict=True):
        assert mine.shape == theirs.shape
        assert_allclose(mine, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), equal_nan=False)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 3e-6)])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_both_passes_match_torch_in_float64(shape, axis, dtype, tolerance, training):
    x, dy, gamma, beta = problem(shape, axis, dtype)
    fixed = {} if training else {"mean": beta + 1, "var": gamma**2 + 0.1}
    got = ours(x, dy, gamma, beta, axis=axis, **fixed)
    assert [array.dtype for array in got] == [dtype, dtype, np.float64, np.float64]
    assert_agree(got, torchs(x, dy, gamma, beta, axis, **fixed), tolerance)


@given(st.lists(st.integers(2, 12), min_size=2, max_size=4), st.data())
def test_any_order_of_memory_gives_the_same_answer(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))

    def scrambled(values):
        order = data.draw(st.permutations(range(len(shape))))
        step = data.draw(st.sampled_from([1, 1, -1, 2]))
        stored = np.repeat(values.transpose(order)[:: np.sign(step)], abs(step), axis=0).copy()
        return stored[::step].transpose(np.argsort(order))

    x, dy, gamma, beta = problem(shape, axis)
    assert_agree(ours(scrambled(x), scrambled(dy), gamma, beta, axis=axis), torchs(x, dy, gamma, beta, axis), 1e-8)


@pytest.mark.parametrize("fixed", [{}, {"mean": np.array([1.0, 0, -1]), "var": np.array([0.5, 2, 0])}])
def test_gradients_match_finite_differences(fixed):
    x, dy, gamma, beta = problem((4, 3, 2))
    for values, gradient in zip((x, gamma, beta), ours(x, dy, gamma, beta, **fixed)[1:], strict=True):
        for index in np.ndindex(values.shape):
            losses, original = [], values[index]
            for step in (1e-5, -1e-5):
                values[index] = original + step
                losses.append((batch_norm_forward(x, gamma, beta, **fixed)[0] * dy).sum())
            values[index] = original
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-5, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 2e-6)])
def test_blank_pixels_have_the_chain_rules_finite_gradients(mnist, dtype, tolerance):
    x = (mnist[:32] / 255).astype(dtype)
    _, dy, gamma, beta = problem((32, 784), dtype=dtype)
    assert (x.std(axis=0) == 0).sum() > 300
    assert_agree(ours(x, dy, gamma, beta, eps=1e-8), by_the_chain_rule(x, dy, gamma, beta, 1e-8), tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_a_constant_batch_gives_exactly_beta(shape, axis, dtype):
    beta = np.array([0, 0.25, -3, 7])
    y, saved = batch_norm_forward(np.full(shape, 100.1, dtype), np.full(4, 2), beta, axis=axis)
    assert (np.moveaxis(y, axis, -1) == beta).all()
    assert_array_equal(saved.var, 0)
    assert_array_equal(saved.mean, dtype(100.1))


def lone_outlier(x):
    x[(0,) * x.ndim] = 1e6
    return x


HARD = {
    "offset": (np.float32, lambda x: x + 1e4, 1e-5),
    "offset past the last digit": (np.float32, lambda x: x + 3e7, 1e-5),
    "huge": (np.float32, lambda x: x * 1e20, 1e-5),
    "tiny": (np.float32, lambda x: x * 1e-25, 1e-60),
    "outlier": (np.float32, lone_outlier, 1e-5),
    "float64 offset": (np.float64, lambda x: x + 1.7e12, 1e-5),
    "float64 outlier": (np.float64, lone_outlier, 1e-5),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_offsets_scales_and_outliers_cost_no_digits(shape, axis, case):
    dtype, distort, eps = HARD[case]
    x, dy, gamma, beta = problem(shape, axis)
    x, dy = distort(x).astype(dtype), dy.astype(dtype)

    def rows(array):
        return np.moveaxis(array, axis, -1).reshape(-1, 4)

    y, dx, dgamma, dbeta = ours(x, dy, gamma, beta, eps=eps, axis=axis)
    expected = by_the_chain_rule(rows(x), rows(dy), gamma, beta, eps)
    assert_agree((rows(y), rows(dx), dgamma, dbeta), expected, 1e-5 if dtype == np.float32 else 1e-10)
    assert_allclose(rows(y).std(axis=0, dtype=float), abs(gamma), rtol=1e-4)


@pytest.mark.parametrize(
    ("stored", "result"), [("float16", "float32"), (">f4", "float32"), ("uint8", "float64"), ("bool", "float64")]
)
def test_other_dtypes_are_converted(stored, result):
    x, dy, gamma, beta = problem((50, 3))
    x = np.abs(x).round().astype(stored)
    got = ours(x, dy, gamma, beta)
    assert got[0].dtype == got[1].dtype == result
    assert_agree(got, torchs(x, dy, gamma, beta), 1e-6)


@pytest.mark.parametrize("dy_dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS[::2])
def test_float16_gives_what_its_values_in_float32_do(shape, axis, dy_dtype):
    x, dy, gamma, beta = problem(shape, axis)
    x, dy = x.astype(np.float16), (dy * 1e-5).astype(dy_dtype)  # Such gradients are subnormal in float16.
    assert_agree(ours(x, dy, gamma, beta), ours(x.astype("f"), dy.astype("f"), gamma, beta), 1e-6)
    x[1, 2] = np.inf
    with pytest.raises(InputError, match=r"x\[1, 2"):
        ours(x, dy)


@pytest.mark.parametrize(
    "store", [lambda v: v.repeat(2)[::2], lambda v: v[::-1].copy()[::-1], lambda v: v.astype(">f8"), np.ma.array, list]
)
def test_parameters_may_be_stored_in_any_way(store):
    x, dy, gamma, beta = problem((8, 3))
    assert_agree(ours(x, dy, store(gamma), beta), torchs(x, dy, gamma, beta), 1e-12)


def test_read_only_and_broadcast_arrays_are_accepted_and_left_alone():
    x, _, gamma, beta = problem((20, 3))
    dy = np.broadcast_to(x[:, :1], x.shape)
    x.setflags(write=False)
    assert_agree(ours(x, dy, gamma, beta), torchs(x, dy, gamma, beta), 1e-12)


def test_an_empty_batch_can_be_evaluated():
    y, dx, dgamma, dbeta = ours(np.empty((0, 3)), np.empty((0, 3)), mean=np.zeros(3), var=np.ones(3))
    assert y.shape == dx.shape == (0, 3)
    assert dgamma.tolist() == dbeta.tolist() == [0, 0, 0]


def test_backward_uses_the_gamma_of_the_forward_pass():
    x, dy, gamma, beta = problem((8, 3))
    expected = torchs(x, dy, gamma, beta)[1:]
    _, saved = batch_norm_forward(x, gamma, beta)
    gamma *= 2
    assert_agree(batch_norm_backward(dy, saved), expected, 1e-12)


def test_what_is_saved_can_be_pickled_without_addresses_of_code():
    x, dy, gamma, beta = problem((8, 3))
    saved = pickle.loads(pickle.dumps(batch_norm_forward(x, gamma, beta)[1]))
    assert not saved.layout.passes.cache_info().currsize
    assert_agree(batch_norm_backward(dy, saved), torchs(x, dy, gamma, beta)[1:], 1e-12)


def edits(x):
    """Yield the places of an edit to a batch, and their new values."""
    rng, flat = np.random.default_rng(1), x.ravel()
    for i in range(x.size) if x.size < 500 else [0, -1, *rng.integers(x.size, size=40)]:
        pair = [i, (i + rng.integers(1, x.size)) % x.size]
        yield i, np.nextafter(flat[i], x.dtype.type(np.inf))
        yield i, rng.choice([np.nan, np.inf, np.finfo(x.dtype).max])
        yield pair, -flat[pair]
        if flat[pair[0]] != flat[pair[1]]:
            yield pair, flat[pair[::-1]]
    for whole in (-x, 2 * x, x[::-1], np.roll(x, 1, 1), np.roll(x, len(x) // 2, 0), x[[1, 0, *range(2, len(x))]]):
        yield slice(None), whole.flatten()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(7, 5), (131, 3), (2, 2, 100), (70, 2100), (40, 30, 49), (24, 3, 2500)])
def test_no_edit_to_the_batch_gives_a_wrong_gradient(shape, dtype, training):
    x, dy = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    ones, original = np.ones(shape[1]), x.flatten()
    saved = batch_norm_forward(x, ones, ones, **({} if training else {"mean": ones, "var": ones}))[1]
    expected = batch_norm_backward(dy, saved)
    for places, values in edits(x):
        x.ravel()[places] = values
        if np.shares_memory(x, saved.flat):
            with pytest.raises(InputError, match="changed in place"):
                batch_norm_backward(dy, saved)
        else:  # A processor that cannot read float16 works on a copy.
            assert_equal(batch_norm_backward(dy, saved), expected)
        x.ravel()[places] = original[places]
    assert_equal(batch_norm_backward(dy, saved), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones(3)}, r"got shape \(3,\)"),
        ({"x": np.ones((4, 0))}, "no channels"),
        ({"x": np.ones((4, 3), complex)}, "real numbers"),
        ({"x": [["a", "b", "c"]] * 2}, "real numbers"),
        ({"x": [[1, 2, 3], [1]]}, "not an array"),
        ({"x": np.ma.masked_less(np.eye(3), 1)}, "masked"),
        ({"x": np.eye(3) * 1e200}, "overflows"),
        ({"x": np.eye(3, dtype=np.int64) + 18 * 10**17}, "Subtract an origin"),
        ({"gamma": [1]}, r"gamma must have shape \(3,\)"),
        ({"gamma": np.ones(2), "beta": np.zeros(3)}, "gamma must have shape"),
        ({"gamma": np.ones(3), "beta": np.zeros((3, 1))}, "beta must have shape"),
        ({"beta": [0, np.nan, 0]}, r"beta\[1\] is nan"),
        ({"mean": [0, 0, 0]}, "both mean and var"),
        ({"mean": [0, 0, 0], "var": [1, 1, -1e-9]}, r"negative .* var\[2\]"),
        ({"mean": [0, 0, 0], "var": [np.inf, 1, 1]}, r"var\[0\] is inf"),
        ({"axis": 2}, "not an axis"),
        ({"eps": 0}, "eps must be a positive"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        batch_norm_forward(**{"x": np.eye(3), "gamma": [1, 1, 1], "beta": [0, 0, 0], **change})
