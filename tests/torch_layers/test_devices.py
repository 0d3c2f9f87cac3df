"""The layers give what they give on a CPU, under torch's reduced precisions and on a device without float64."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close

import isotrope as iso
from isotrope.torch import DecorrelatedBatchNorm, as_module, recalibrate
from tests.devices.stand_in import StandIn
from tests.torch_settings import DEVICES, REDUCED, reduced, settings


def batch(*shape, weakest=0.1):
    """Return float32 values whose channels have principal standard deviations from 1 down to ``weakest``."""
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(shape[1], shape[1]))[0]
    x = torch.randn(shape).movedim(1, -1) * torch.logspace(0, np.log10(weakest), shape[1]) @ axes
    return (x + 1).movedim(-1, 1).contiguous()


def whitener(**options):
    return as_module(iso.Whitening().fit(batch(256, 32, weakest=0.01).double().numpy()), **options)


def trained():
    layer = DecorrelatedBatchNorm(32, momentum=None)
    layer(batch(256, 32))
    return layer.eval()


CASES = {
    "as_module": lambda: (whitener(dtype=torch.float32), batch(256, 32, weakest=0.01)),
    "training": lambda: (DecorrelatedBatchNorm(32), batch(256, 32)),
    "images": lambda: (DecorrelatedBatchNorm(20), batch(8, 20, 8, 8)),
    "iterations": lambda: (DecorrelatedBatchNorm(32, iterations=5), batch(256, 32)),
    "iterations in a large group": lambda: (DecorrelatedBatchNorm(40, group_size=40, iterations=5), batch(256, 40)),
    "iterations on images": lambda: (DecorrelatedBatchNorm(20, iterations=5), batch(8, 20, 8, 8)),
    "evaluation": lambda: (trained(), batch(256, 32)),
}


def results(module, x):
    """Return the output, the gradients and the buffers, on the host."""
    x = x.detach().requires_grad_()
    y = module(x)
    dy = torch.arange(y.numel()).sin().view(y.shape).to(y)
    gradients = torch.autograd.grad(y, (x, *module.parameters()), dy)
    return [value.detach().cpu().double() for value in (y, *gradients, *module.buffers())]


def exact(module, x):
    return results(copy.deepcopy(module).double(), x.double())


def assert_agree(found, expected, tolerance=5e-5):
    for mine, theirs in zip(found, expected, strict=True):
        assert_close(mine, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@pytest.mark.parametrize("device", [*DEVICES, "meta"])
@pytest.mark.parametrize("setting", REDUCED)
@pytest.mark.parametrize("case", CASES)
def test_reduced_precision_reaches_neither_pass(case, setting, device):
    module, x = CASES[case]()
    expected = exact(module, x)
    with reduced(setting), StandIn() if device == "meta" else torch.autocast(device):
        before = settings()
        found = results(module.to(device), x.to(device))
        assert settings() == before
    assert_agree(found, expected)


def test_tf32_costs_no_more_waits_for_the_device():
    def syncs(setting):
        module, x = CASES["training"]()
        with setting, StandIn() as gpu:
            module.to(gpu.device)(x.to(gpu.device).requires_grad_()).sum().backward()
        return gpu.syncs

    assert syncs(reduced("high")) == syncs(nullcontext()) <= 5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_compiled_graphs_leave_every_product_to_an_operator(case, device):
    operators = set()

    def record(graph, _):
        operators.update(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return make_boxed_func(graph)

    torch.compiler.reset()
    module, x = CASES[case]()
    expected = exact(module, x)
    # On a GPU, the default compiler is the one that would choose TF32.
    backend = "inductor" if device == "cuda" else aot_autograd(fw_compiler=record)
    with reduced("medium"), torch.autocast(device):
        found = results(torch.compile(module.to(device), fullgraph=True, backend=backend), x.to(device))
    assert_agree(found, expected)
    assert not [name for name in operators if "mm" in name or "linalg" in name]


@pytest.mark.parametrize("case", ["as_module", "evaluation"])
def test_function_transforms_and_export_see_through_the_products(case):
    module, x = CASES[case]()
    x, wide = x[:2], copy.deepcopy(module).double()
    jacobian = torch.autograd.functional.jacobian(wide, x.double())
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_agree([transform(module)(x).double()], [jacobian])
    hessian = torch.func.hessian(lambda x: module(x).square().sum() / 2)(x)
    assert_agree([hessian.double()], [torch.einsum("abcd,abef->cdef", jacobian, jacobian)])
    assert_close(torch.vmap(module)(x[:, None])[:, 0], module(x), rtol=1e-4, atol=1e-4)
    if hasattr(torch.compiler, "is_exporting"):
        for strict in (False, True):
            graph = torch.export.export(module, (x,), strict=strict).graph
            assert not [node for node in graph.nodes if "isotrope" in str(node.target)]


def with_a_dead_channel(x):
    return x.index_fill(1, torch.tensor(3), 0)


@pytest.mark.parametrize("iterations", [None, 5])
@pytest.mark.parametrize(
    "make_batch",
    [
        lambda: batch(256, 20),
        lambda: with_a_dead_channel(batch(256, 20)),
        lambda: with_a_dead_channel(batch(8, 20, 8, 8)),
        lambda: batch(256, 20, weakest=1e-3),
        lambda: batch(256, 20) * 1e13,
        lambda: batch(12, 20),
    ],
    ids=["plain", "dead channel", "images", "correlated", "huge", "few rows"],
)
def test_the_decorrelated_layer_needs_no_float64_on_the_device(make_batch, iterations):
    layer, x = DecorrelatedBatchNorm(20, iterations=iterations, momentum=None), make_batch()
    twin = copy.deepcopy(layer).double()
    expected = results(twin, x.double()) + results(twin.eval(), x.double())
    with StandIn(float64=False) as gpu:
        layer, x = layer.to(gpu.device), x.to(gpu.device)
        found = results(layer, x) + results(layer.eval(), x)
    assert_agree(found, expected, 2e-3)


def test_recalibration_needs_no_float64_on_the_device():
    x = with_a_dead_channel(batch(300, 20)) + 1000
    model = nn.Sequential(DecorrelatedBatchNorm(20), nn.ReLU(), nn.BatchNorm1d(20))
    expected = recalibrate(copy.deepcopy(model), x.split(64)).state_dict()
    with StandIn(float64=False) as gpu:
        found = {key: value.cpu() for key, value in recalibrate(model.to(gpu.device), x.split(64)).state_dict().items()}
    assert_close(found, dict(expected))


@pytest.mark.parametrize("l2", [False, True])
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_a_module_needs_no_float64_on_the_device(dtype, l2):
    network, x = nn.Sequential(whitener(dtype=dtype, l2=l2), nn.Linear(32, 2)), batch(256, 32, weakest=0.01)
    expected = exact(network, x)
    with StandIn(float64=False) as gpu:
        found = results(network.to(gpu.device), x.to(gpu.device))
        assert network[0](x.long().to(gpu.device)).device == gpu.device
    assert_agree(found, expected)
