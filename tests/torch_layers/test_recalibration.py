import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from isotrope.core.errors import InputError, IsotropeWarning
from isotrope.torch import DecorrelatedBatchNorm, recalibrate


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv1d(2, 4, 2), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Flatten()),
        *(nn.Linear(8, 5), DecorrelatedBatchNorm(5, group_size=3), nn.Tanh(), nn.BatchNorm1d(5)),
    ).double()


def sorted_by_label():
    torch.manual_seed(1)
    return torch.randn(60, 2, 3).double() + torch.arange(3).repeat_interleave(20)[:, None, None] * 4


@given(st.lists(st.integers(0, 60), max_size=4), st.booleans())
def test_every_layer_gets_the_statistics_of_all_its_inputs(cuts, backwards):
    model, x = network(), sorted_by_label()
    batches = x.tensor_split(sorted(cuts))
    recalibrate(model, reversed(batches) if backwards else batches).eval()
    for place in (1, 8):
        inputs = model[:place](x).movedim(1, 0).flatten(1)
        assert_close(model[place].running_mean, inputs.mean(1))
        assert_close(model[place].running_var, inputs.var(1))
    for group, matrix in zip(model[:6](x).T.split(3), model[6].running_whitening.split(3), strict=True):
        variances, axes = torch.linalg.eigh(group.cov())
        assert_close(matrix[:, : len(group)], axes * (variances + 1e-5).rsqrt() @ axes.T)
    assert_close(model[:7](x).mean(0), torch.zeros(5).double())


def test_an_offset_in_float32_costs_no_digits():
    x = torch.randn(300_000, 2, generator=torch.Generator().manual_seed(0)) + 1e4
    layer = recalibrate(nn.BatchNorm1d(2), x.split(299_999))
    assert_close(layer.running_var, x.double().var(0).float())


def test_loaders_dicts_and_a_forward_function_agree():
    x = sorted_by_label()
    expected = recalibrate(network(), x.split(7)).state_dict()
    loader = DataLoader(TensorDataset(x, torch.zeros(60)), 7, shuffle=True)
    assert_close(recalibrate(network(), loader).state_dict(), expected)
    assert_close(recalibrate(network(), [{"input": batch} for batch in x.split(7)]).state_dict(), expected)
    model = network()
    recalibrate(model, range(0, 60, 7), forward=lambda start: model(x[start : start + 7]))
    assert_close(model.state_dict(), expected)


def test_a_compiled_model_that_has_already_run_is_recalibrated():
    model, x = network().eval(), sorted_by_label()
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        compiled(x)
    recalibrate(compiled, [x])
    assert_close(model.state_dict(), recalibrate(network(), [x]).state_dict())


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.shared, self.unused = (nn.BatchNorm1d(3, dtype=torch.float64) for _ in range(3))

    def forward(self, x):
        return self.last(self.shared(x[:, 0]) * self.shared(input=x[:, 1]))


def test_layers_are_taken_in_the_order_of_their_calls():
    model, x = Siamese(), sorted_by_label()
    with pytest.warns(IsotropeWarning, match="No batch reached unused"):
        recalibrate(model, x.split(25)).eval()
    assert_close(model.shared.running_var, x.flatten(0, 1).var(0))
    assert_close(model(x).var(0), torch.ones(3).double(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("convert", [torch.jit.trace, lambda model, x: torch.export.export(model, (x,)).module()])
def test_a_model_whose_layers_were_converted_is_refused(convert):
    x = torch.randn(9, 2)
    with pytest.raises(InputError, match="Layer '1' has been scripted or exported"):
        recalibrate(convert(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).eval(), x), [x])


def test_modes_are_kept_and_ruined_statistics_are_replaced():
    model = network()
    model[3].eval()
    model[1].running_var.fill_(torch.nan)
    recalibrate(model, [sorted_by_label()])
    assert [module.training for module in model] == [place != 3 for place in range(9)]
    assert_close(model.state_dict(), recalibrate(network(), [sorted_by_label()]).state_dict())


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (lambda x: [], "empty"),
        (lambda x: x, "one tensor"),
        (lambda x: [x[:1]], "Layer '6' needs more than one value"),
        (lambda x: [x, x / 0], "Layer '1' has NaN or infinite"),
    ],
)
def test_a_failure_leaves_the_model_as_it_was(batches, message):
    model = network()
    model(sorted_by_label())
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match=message):
        recalibrate(model, batches(sorted_by_label()))
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert not any(module._forward_pre_hooks for module in model.modules())
