import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from isotrope.core.errors import InputError
from isotrope.files.idx import read_idx
from isotrope.torch import DecorrelatedBatchNorm, roots
from tests.oracles import DATA, EXAMPLES

SHAPES = [(40, 7), (12, 6, 3), (5, 6, 4, 4), (1, 7, 3, 4, 5)]


@pytest.fixture(autouse=True, scope="module", params=["eigh", "newton"])
def solver(request):
    """Layers as small as these would never take Newton's iteration on their own."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "newton":
            patch.setattr(roots, "EIGH_CELLS", 0)
        yield request.param


def correlated(*shape, dtype=torch.float64):
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64).movedim(1, -1)
    mixing = torch.eye(shape[1]) + torch.randn(shape[1], shape[1]) / shape[1] ** 0.5
    return (x @ mixing.double() + 3).movedim(-1, 1).contiguous().to(dtype)


def make(channels, size, dtype=torch.float64, **options):
    layer = DecorrelatedBatchNorm(channels, group_size=size, dtype=dtype, **options)
    with torch.no_grad():
        layer.weight.copy_(torch.linspace(0.5, 2, channels))
        layer.bias.copy_(torch.linspace(-1, 1, channels))
    return layer


def columns(x):
    return x.movedim(1, 0).flatten(1).double()


def by_eigh(x, layer):
    """Return the mean and the block-diagonal whitening matrix, in float64."""
    blocks = []
    for group in columns(x).split(layer.group_size):
        variances, axes = torch.linalg.eigh(torch.atleast_2d(group.cov(correction=0)))
        blocks.append(axes * (variances.clamp_min(0) + layer.eps).rsqrt() @ axes.T)
    return columns(x).mean(1), torch.block_diag(*blocks)


def applied(x, layer, mean, matrix):
    return ((x.double().movedim(1, -1) - mean) @ matrix.T * layer.weight + layer.bias).movedim(-1, 1)


def with_gradients(function, x, layer):
    x = x.detach().requires_grad_()
    y = function(x)
    dy = torch.arange(y.numel()).sin().view(y.shape).to(y.dtype)
    return [value.double() for value in (y, *torch.autograd.grad(y, (x, *layer.parameters()), dy))]


def assert_matches_eigh(layer, x, tolerance):
    expected = with_gradients(lambda x: applied(x, layer, *by_eigh(x, layer)), x, layer)
    for mine, theirs in zip(with_gradients(layer, x, layer), expected, strict=True):
        assert_close(mine, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@pytest.mark.parametrize("iterations", [None, 40])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_output_and_gradients_match_an_eigendecomposition(shape, channels_last, iterations):
    x = correlated(*shape)
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x
    assert_matches_eigh(make(shape[1], 3, iterations=iterations), x, 1e-10)


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0, 2))
def test_any_grouping_and_scales_are_whitened(channels, size, decades):
    x = correlated(60, channels) * torch.logspace(0, decades, channels)
    assert_matches_eigh(make(channels, size), x, 1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("decades", [1.5, 3, 7])
def test_channels_of_very_unequal_scales_come_out_white(decades, dtype):
    scales = torch.logspace(0, decades, 16)[torch.arange(16) * 7 % 16]
    y = DecorrelatedBatchNorm(16, eps=1e-20, dtype=dtype)((correlated(500, 16) * scales).to(dtype))
    atol = 2e-4 if dtype == torch.float32 else 1e-9
    assert_close(columns(y).cov(correction=0), torch.eye(16).double(), rtol=0, atol=atol)


@pytest.mark.parametrize("shape", [(100, 32), (4, 16, 5, 5)])
def test_wide_groups_keep_channels_last(shape):
    layer, x = make(shape[1], 16), correlated(*shape).movedim(1, -1).contiguous().movedim(-1, 1)
    assert_matches_eigh(layer, x, 1e-9)
    assert layer(x).relu_().stride() == layer.eval()(x).stride() == x.stride()


def nearly_equal_channels(x):
    x[:, 1] = x[:, 0] + 1e-2 * x[:, 1]
    return x


@pytest.mark.parametrize("distort", [lambda x: x, lambda x: x + 1e4, lambda x: x * 1e20, nearly_equal_channels])
def test_float32_keeps_its_digits(distort):
    assert_matches_eigh(make(16, 8, torch.float32), distort(correlated(16, 16, 64)).float(), 3e-4)


def test_a_batch_smaller_than_its_group_is_whitened_at_a_large_scale():
    x, layer = 100 * correlated(5, 16, dtype=torch.float32), make(16, 16, torch.float32)
    y, *gradients = with_gradients(layer, x, layer)
    assert_close(y, applied(x, layer, *by_eigh(x, layer)), rtol=0, atol=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients)


def white():
    return torch.tensor([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]).double()


def with_dead_channels():
    return correlated(8, 3) * torch.tensor([1, 0, 0])


@pytest.mark.parametrize("iterations", [None, 5])
@pytest.mark.parametrize("batch", [white, with_dead_channels, lambda: correlated(3, 3, 2)])
def test_gradcheck_holds_where_eigenvalues_repeat(batch, iterations):
    layer = make(3, 3, iterations=iterations)
    assert torch.autograd.gradcheck(lambda x, *_: layer(x), (batch().requires_grad_(), *layer.parameters()))


def test_second_derivatives_need_a_fixed_count():
    x = correlated(6, 2).requires_grad_()
    assert torch.autograd.gradgradcheck(make(2, 2, iterations=5), x)
    with pytest.raises(InputError, match="iterations"):
        torch.autograd.grad(make(2, 2)(x).sum(), x, create_graph=True)


def test_second_derivatives_in_float32_match_those_in_float64():
    def second(dtype):
        x = correlated(100, 40, dtype=dtype).requires_grad_()
        (first,) = torch.autograd.grad(make(40, 40, dtype, iterations=3)(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].double()

    assert_close(second(torch.float32), second(torch.float64), rtol=0, atol=1e-4)


def test_a_fixed_count_follows_the_papers_recurrence():
    x, layer = correlated(50, 4), make(4, 4, iterations=5)
    covariance = np.cov(x.numpy().T, ddof=0) + 1e-5 * np.eye(4)
    p = np.eye(4)
    for _ in range(5):
        p = (3 * p - p @ p @ p @ covariance / covariance.trace()) / 2
    assert_close(layer(x), applied(x, layer, x.mean(0), torch.tensor(p / covariance.trace() ** 0.5)))


def test_a_constant_batch_gives_exactly_the_bias():
    layer = make(4, 2, torch.float32)
    assert (layer(torch.full((4096, 4), 100.1)) == layer.bias).all()


@pytest.mark.parametrize(("momentum", "weights"), [(None, (0, 0.5, 0.5)), (0.1, (0.81, 0.09, 0.1))])
def test_evaluation_uses_running_statistics_that_state_dict_carries(momentum, weights):
    layer, x = make(7, 3, momentum=momentum), correlated(60, 7, 2)
    seen = [(torch.zeros(7), torch.eye(7).double())]
    for batch in x.split(30):
        layer(batch)
        seen.append(by_eigh(batch, layer))
    running = (
        sum(weight * mean.double() for weight, (mean, _) in zip(weights, seen, strict=True)),
        sum(weight * matrix.inverse() for weight, (_, matrix) in zip(weights, seen, strict=True)).inverse(),
    )
    twin = DecorrelatedBatchNorm(7, group_size=3).double().eval()
    twin.load_state_dict(layer.state_dict())
    assert_close(twin(x[:1]), applied(x[:1], layer, *running))
    assert twin(x[:0]).shape == (0, 7, 2)
    assert twin.num_batches_tracked == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("iterations", [None, 40])
@pytest.mark.parametrize("odd", [lambda x: x[:2], lambda x: x[:16], lambda x: x[:17], lambda x: x[:1].repeat(64, 1)])
def test_one_batch_of_low_rank_barely_moves_evaluation(odd, iterations, dtype):
    layer = make(16, 16, dtype, iterations=iterations)
    x = correlated(30 * 64, 16, dtype=torch.float32) * 0.3 + torch.randn(30 * 64, 16)
    for batch in x.split(64):
        layer(batch)
    before = layer.eval()(x).std(0)
    layer.train()(odd(x))
    assert_close(layer.eval()(x).std(0), before, rtol=0.13, atol=0)


@pytest.mark.parametrize("solver", ["eigh"], indirect=True)
def test_a_short_last_batch_costs_a_network_no_accuracy(mnist):
    torch.manual_seed(0)
    images = torch.tensor(mnist[:12_000]) / 255
    labels = torch.tensor(read_idx(EXAMPLES / "train-labels-idx1-ubyte.gz")[:12_000]).long()
    hidden = [(nn.Linear(width, 128), DecorrelatedBatchNorm(128), nn.ReLU()) for width in (784, 128)]
    network = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(128, 10))
    optimiser = torch.optim.Adam(network.parameters())

    def accuracy_after(rows):
        for x, y in zip(images[rows].split(64), labels[rows].split(64), strict=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network.train()(x), y).backward()
            optimiser.step()
        return (network.eval()(images[10_000:]).argmax(1) == labels[10_000:]).float().mean()

    without = accuracy_after(slice(6400))
    assert without > 0.88
    assert accuracy_after(slice(6400, 6416)) > without - 0.015


@pytest.mark.parametrize("distort", [nearly_equal_channels, lambda x: x * torch.logspace(-2, 7, 8), lambda x: x * 1e20])
def test_a_steady_input_gives_the_same_output_in_both_modes(distort):
    layer, x = make(8, 8, torch.float32, momentum=0.5), distort(correlated(200, 8)).float()
    for _ in range(120):
        y = layer(x)
    assert_close(layer.eval()(x), y, rtol=0, atol=2e-3)


def test_statistics_stay_finite_where_float32_cannot_hold_the_whitening():
    layer, x = make(4, 4, torch.float32, momentum=0.5), 1e7 * correlated(50, 2).float().repeat(1, 2)
    for _ in range(100):
        layer(x)
    assert layer.running_whitening.isfinite().all()


def test_a_momentum_of_zero_freezes_the_statistics():
    layer = make(6, 3, momentum=0.0)
    layer(correlated(40, 6))
    assert_close(layer.running_whitening, make(6, 3).running_whitening, rtol=0, atol=0)


@pytest.mark.parametrize("iterations", [None, 5])
def test_a_state_dict_of_the_first_release_loads_and_trains_on(iterations):
    saved = json.loads((DATA / "decorrelated-0.1.0.json").read_text())[str(iterations)]
    layer, x = DecorrelatedBatchNorm(5, group_size=3, iterations=iterations), torch.tensor(saved["x"])
    layer.load_state_dict({key: torch.tensor(value) for key, value in saved["state"].items()}, strict=True)
    assert_close(layer.eval()(x), torch.tensor(saved["y"]))
    for _ in range(120):
        y = layer.train()(x)
    assert_close(layer.eval()(x), y, rtol=0, atol=1e-3)
    assert layer.num_batches_tracked == saved["state"]["num_batches_tracked"] + 120


@pytest.mark.parametrize("iterations", [None, 5])
def test_autocast_leaves_the_whitening_in_float32(iterations):
    layer, x = make(6, 3, torch.float32, iterations=iterations), correlated(40, 6, dtype=torch.bfloat16)
    expected = with_gradients(lambda x: layer(x.float()).bfloat16(), x, layer)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x.requires_grad_())
    assert y.dtype == torch.bfloat16
    assert_close(with_gradients(torch.autocast("cpu", torch.bfloat16)(layer), x, layer), expected)


@pytest.mark.parametrize("shape", [(40, 7), (5, 6, 4, 4)])
def test_an_activation_may_overwrite_the_output(shape):
    layer, x = make(shape[1], 3), correlated(*shape)
    assert_close(
        with_gradients(lambda x: layer(x).relu_(), x, layer), with_gradients(lambda x: layer(x).relu(), x, layer)
    )


@pytest.mark.parametrize("solver", ["eigh"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "size", "iterations"), [((60, 35), 16, None), ((5, 6, 4, 4), 3, None), ((40, 6), 3, 3)]
)
def test_it_compiles_to_one_graph(shape, size, iterations):
    torch.compiler.reset()
    eager, twin = (make(shape[1], size, torch.float32, iterations=iterations) for _ in range(2))
    compiled, x = torch.compile(twin, fullgraph=True, backend="aot_eager"), correlated(*shape, dtype=torch.float32)
    assert_close(with_gradients(compiled, x, twin), with_gradients(eager, x, eager), rtol=1e-4, atol=1e-4)
    assert_close(twin.state_dict(), eager.state_dict())


def with_inf():
    return correlated(9, 7).index_fill_(1, torch.tensor(6), torch.inf)


@pytest.mark.parametrize("iterations", [None, 5])
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (with_inf, "NaN or infinite"),
        (lambda: correlated(1, 7), "more than one value"),
        (lambda: correlated(9, 6), r"\(N, 7, ...\)"),
        (lambda: correlated(9, 7).long(), "floating-point"),
    ],
)
def test_a_refused_batch_leaves_the_state_alone(batch, message, iterations):
    layer = make(7, 3, iterations=iterations)
    with pytest.raises(InputError, match=message):
        layer(batch())
    assert_close(layer.state_dict(), make(7, 3).state_dict(), rtol=0, atol=0)
