"""Under `true_float32`, products are exact to float32, and the user's settings come back afterwards."""

import threading

import pytest
import torch

from isotrope.compute.torch_precision import true_float32
from tests.torch_settings import DEVICES, REDUCED, reduced, settings

CPU = torch.device("cpu")


def product_error(device):
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    exact = a.double() @ b.double()
    return float(((a.to(device) @ b.to(device)).cpu().double() - exact).norm() / exact.norm())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("setting", REDUCED)
def test_products_are_exact_to_float32_and_the_settings_come_back(setting, device):
    with reduced(setting), torch.autocast(device):
        before = settings()
        with true_float32(torch.device(device)):
            with true_float32(torch.device(device)):
                assert torch.get_float32_matmul_precision() == "highest"
            assert not torch.backends.cuda.matmul.allow_tf32
            assert product_error(device) < 2e-6
        assert settings() == before
        assert torch.is_autocast_enabled(device)


def test_an_error_restores_the_settings():
    with reduced("medium"):
        with pytest.raises(KeyboardInterrupt), true_float32(CPU):
            raise KeyboardInterrupt
        assert torch.get_float32_matmul_precision() == "medium"


@pytest.mark.skipif("every backend" not in REDUCED, reason="needs torch 2.9")
def test_a_switch_goes_on_following_its_parent():
    with reduced("every backend"):
        with true_float32(CPU):
            pass
        torch.backends.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_the_last_thread_to_leave_restores_the_settings():
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with true_float32(CPU):
            entered.set()
            leave.wait()

    thread = threading.Thread(target=hold, daemon=True)
    with reduced("high"):
        with true_float32(CPU):
            thread.start()
            entered.wait()
        meanwhile = torch.get_float32_matmul_precision()
        leave.set()
        thread.join()
        assert (meanwhile, torch.get_float32_matmul_precision()) == ("highest", "high")
