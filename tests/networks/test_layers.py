"""The layers one at a time: what they compute, and that they ignore padding."""

from functools import partial

import pytest
import torch
from overlap import run_overlapping
from reference import assert_same_with_gradients

from speech.networks.frontend import ConvFrontEnd
from speech.networks.kernels import Cell
from speech.networks.layers import BidirectionalGRU, ConvBank, ConvProjection, Dropout, MaxPool
from speech.networks.mgru import MinimalGRULayer

# Each takes 4 input channels.
LAYER_FACTORIES = {
    "bank": lambda: ConvBank(4, 3, bank_size=4),
    "pooling": MaxPool,
    "projection": lambda: ConvProjection(4, 3),
    "gru": lambda: BidirectionalGRU(4, 3),
    "minimal gru": lambda: MinimalGRULayer(4, 3, Cell(), 2, share_directions=True, dropout=0.2),
    "front end": lambda: ConvFrontEnd(4, bins=4, channels=[2]),
    "dropout": lambda: Dropout(0.5),
}


@pytest.mark.parametrize("name", LAYER_FACTORIES)
@pytest.mark.parametrize("filler", [1e6, torch.nan])
def test_padding_changes_no_real_output_or_gradient(name, filler):
    layer = LAYER_FACTORIES[name]().double()
    lengths = torch.tensor([4, 7, 1])
    is_real = torch.arange(8) < lengths[:, None]
    x = torch.randn(3, 8, 4, dtype=torch.float64, requires_grad=True)

    def run_with_padding(value):
        torch.manual_seed(0)  # Both runs get the same dropout.
        return layer(torch.where(is_real[..., None], x, value), lengths)[is_real]

    leaves = [x, *layer.parameters()]
    assert_same_with_gradients(run_with_padding(filler), run_with_padding(0.0), leaves, 0)


def test_compiled_gru_equals_torch_gru():
    layer = BidirectionalGRU(5, 7).double()
    lengths = torch.tensor([4, 7, 1])
    x = torch.randn(3, 8, 5, dtype=torch.float64, requires_grad=True)
    expected = layer.run_torch_gru(x, lengths)
    assert_same_with_gradients(layer(x, lengths), expected, [x, *layer.parameters()], 1e-9)


def test_torch_gru_runs_outside_bfloat16_autocast():
    layer = BidirectionalGRU(4, 3)
    autocast_states = []
    layer.gru.register_forward_pre_hook(
        lambda *_: autocast_states.append(torch.is_autocast_enabled("cpu"))
    )
    with torch.autocast("cpu", torch.bfloat16):
        layer.run_torch_gru(torch.randn(1, 5, 4).bfloat16(), torch.tensor([5]))
    assert autocast_states == [False]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("grad_enabled", [True, False])
def test_torch_gru_gets_the_mode_that_cudnn_needs_only_while_it_runs(training, grad_enabled):
    layer = BidirectionalGRU(4, 3).train(training)
    modes_while_running = []
    layer.gru.register_forward_pre_hook(lambda gru, _: modes_while_running.append(gru.training))
    with torch.set_grad_enabled(grad_enabled):
        layer.run_torch_gru(torch.randn(1, 5, 4), torch.tensor([5]))
    assert modes_while_running == [grad_enabled]
    assert layer.gru.training == training


def test_one_thread_does_not_end_the_torch_gru_mode_of_another():
    layer = BidirectionalGRU(4, 3).eval()
    modes_while_running = []
    layer.gru.register_forward_pre_hook(lambda gru, _: modes_while_running.append(gru.training))
    run_with_gradient = partial(layer.run_torch_gru, torch.randn(1, 5, 4), torch.tensor([5]))
    run_overlapping(layer.gru, run_with_gradient, run_with_gradient)
    assert modes_while_running == [True, True]
    assert not layer.gru.training


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.3)(torch.ones(1, 499, 401), torch.tensor([499]))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_dropout_does_not_depend_on_the_amount_of_padding():
    lengths = torch.tensor([3, 5])
    results = []
    for padded_length in (5, 9):
        torch.manual_seed(0)
        results.append(Dropout(0.5)(torch.ones(2, padded_length, 6), lengths)[1, :5])
    assert torch.equal(*results)
