"""The stand-in has to catch the mistakes that a GPU would, or the tests that use it show nothing."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.devices.stand_in import StandIn

ROWS = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))


def test_it_refuses_to_mix_with_the_host():
    with StandIn() as gpu:
        rows = ROWS.to(gpu.device)
        with pytest.raises(RuntimeError, match="same device"):
            rows + ROWS
        with pytest.raises(TypeError, match="host memory"):
            np.asarray(rows)


def test_it_can_refuse_float64():
    with StandIn(float64=False) as gpu:
        rows = ROWS.to(gpu.device)
        with pytest.raises(TypeError, match="float64"):
            rows.double()
        assert_close(rows.cpu().double(), ROWS.double())


def test_it_counts_copies_waits_and_products():
    with StandIn() as gpu:
        rows = torch.asarray(ROWS.numpy(), device=gpu.device)
        product = rows.T @ rows
        assert product.trace().item() > 0
        assert_close(product.cpu(), ROWS.T @ ROWS)
    assert (gpu.bytes_in, gpu.bytes_out, gpu.syncs, gpu.multiply_adds[torch.float32]) == (800, 64, 2, 800)
    assert gpu.longest_sum == 50


def test_it_obeys_the_tf32_switch():
    exact = ROWS.double().T @ ROWS.double()
    torch.set_float32_matmul_precision("high")
    try:
        with StandIn() as gpu:
            rows = ROWS.to(gpu.device)
            assert 1e-4 < ((rows.T @ rows).cpu() - exact).abs().max() < 0.1
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_network_trains_on_it_as_on_the_host():
    def gradient(network, rows):
        network(rows).square().sum().backward()
        return network[0].weight.grad.cpu()

    network = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    with StandIn() as gpu:
        found = gradient(copy.deepcopy(network).to(gpu.device), ROWS.to(gpu.device))
    assert_close(found, gradient(network, ROWS))
