"""CBHG and the minimal GRU as whole networks."""

import copy

import pytest
import torch
from reference import assert_same_with_gradients, run_reference_cbhg
from torch import nn

from speech import get_networks
from speech.networks import products

SMALL_CBHG = {"prenet_sizes": [12, 8], "bank_size": 4, "bank_channels": 6, "hidden_size": 5}
SMALL_MGRU = {"hidden_size": 9, "num_layers": 2}
NETWORKS = [
    ("cbhg", SMALL_CBHG),
    ("mgru", SMALL_MGRU),
    ("mgru", {**SMALL_MGRU, "conv_channels": [3, 4], "conv_bins": 20}),
    ("cbhg", {**SMALL_CBHG, "conv_channels": [3], "pooling": False, "gru_layers": 2}),
    ("mgru", {"hidden_size": 9, "activation": "tanh", "share_directions": False}),
    ("mgru", {"hidden_size": 9, "num_layers": 1, "conv_channels": [3], "group_frames": 3}),
    ("sligru", {**SMALL_MGRU, "bidirectional": False}),
]


def build_in_float64(name, options):
    """Build a network whose results are exact enough to compare: float64, and no dropout."""
    return get_networks(name, is_cuda=False, dropout=0.0, **options).double()


def make_padded_batch(lengths, padded_length, filler):
    """Return random features whose padding frames hold `filler`."""
    features = torch.randn(len(lengths), padded_length, 40, dtype=torch.float64)
    features[torch.arange(padded_length) >= lengths[:, None]] = filler
    return features


def assert_utterances_are_independent(network):
    """Check that each utterance has the same logits alone as in a batch, and zeros after them."""
    lengths = torch.tensor([6, 13, 1, 2])
    features = make_padded_batch(lengths, 15, filler=torch.nan)
    batch_logits = network.eval()(features, lengths)
    assert batch_logits.shape == (4, 15, 61)
    for row, length in enumerate(lengths):
        logits_alone = network(features[[row], :length])[0]
        torch.testing.assert_close(batch_logits[row, :length], logits_alone)
        assert not batch_logits[row, length:].any()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("bank_size", [1, 4, 5])
def test_cbhg_equals_torch_layers(training, bank_size):
    network = build_in_float64("cbhg", {**SMALL_CBHG, "bank_size": bank_size}).train(training)
    features = torch.randn(11, 40, dtype=torch.float64)
    logits = network(features[None])[0]
    expected = run_reference_cbhg(network, features)
    assert_same_with_gradients(logits, expected, list(network.parameters()), 1e-9)


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_logits_are_the_same_alone_and_in_a_padded_batch(name, options):
    assert_utterances_are_independent(build_in_float64(name, options))


@pytest.mark.parametrize(
    ("name", "layer_name", "channels"),
    [
        ("cbhg", "front_end", 60),
        ("cbhg", "prenet.0", 12),
        ("cbhg", "prenet", 8),
        ("cbhg", "bank", 24),
        ("cbhg", "max_pool", 24),
        ("cbhg", "first_projection", 128),
        ("cbhg", "second_projection", 8),
        ("cbhg", "highways.1", 8),
        ("cbhg", "recurrence", 10),
        ("mgru", "front_end", 60),
        ("mgru", "layers.0", 18),
        ("mgru", "layers.1", 18),
        ("mgru", "ungrouping", 5),
    ],
)
def test_a_torch_lstm_can_follow_any_layer(name, layer_name, channels):
    options = SMALL_CBHG if name == "cbhg" else {**SMALL_MGRU, "group_frames": 2}
    network = build_in_float64(name, {**options, "conv_channels": [3]})
    lstm = nn.LSTM(channels, channels, batch_first=True).double()

    def add_lstm(layer, inputs, x):
        states, _ = lstm(x)
        return x + states  # The padding is now no longer zero.

    network.get_submodule(layer_name).register_forward_hook(add_lstm)
    assert_utterances_are_independent(network)

    lengths = torch.tensor([6, 4])
    network(make_padded_batch(lengths, 6, filler=0), lengths).square().sum().backward()
    assert lstm.weight_hh_l0.grad.any()


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_padding_stays_out_of_batch_norm(name, options):
    network = build_in_float64(name, options)
    network_with_more_padding = copy.deepcopy(network)
    lengths = torch.tensor([6, 4])
    features = torch.randn(2, 20, 40, dtype=torch.float64)
    is_real = torch.arange(20) < lengths[:, None]
    with_large_padding = torch.where(is_real[..., None], features, 1e6)
    torch.testing.assert_close(
        network(features[:, :6], lengths),
        network_with_more_padding(with_large_padding, lengths)[:, :6],
    )
    torch.testing.assert_close(network.state_dict(), network_with_more_padding.state_dict())


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_nan_in_the_padding_does_not_reach_the_gradients(name, options):
    network = build_in_float64(name, options)
    lengths = torch.tensor([6, 4])
    network(make_padded_batch(lengths, 8, filler=torch.nan), lengths).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_networks_train_under_autocast_and_on_one_frame(name, options):
    network = get_networks(name, is_cuda=False, **options)
    for features, lengths in [
        (torch.randn(2, 9, 40), None),
        (torch.randn(2, 9, 40), torch.tensor([9, 5])),
        (torch.randn(1, 1, 40), None),
    ]:
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(features, lengths)
        logits.float().square().mean().backward()
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_default_sizes_are_the_published_ones():
    cbhg = get_networks("cbhg")
    kernel_shapes = [tuple(kernel.shape) for kernel in cbhg.bank.kernels]
    assert kernel_shapes == [(128, width, 128) for width in range(1, 17)]
    assert len(cbhg.highways) == 4
    assert cbhg.recurrence.gru.hidden_size == 128

    mgru = get_networks("mgru")
    assert [tuple(layer.recurrent.shape) for layer in mgru.layers] == [(1, 512, 256)] * 4
    weight = mgru.layers[0].recurrent[0].cpu()
    torch.testing.assert_close(weight.T @ weight, torch.eye(256), atol=1e-4, rtol=0)
    assert get_networks("sligru").layers[0].cell.layer_norm


@pytest.mark.parametrize("lengths", [[0, 3], [3, 4], [3]])
def test_impossible_lengths_are_refused(lengths):
    network = build_in_float64("mgru", SMALL_MGRU)
    with pytest.raises(ValueError, match="lengths must be 2 numbers from 1 to 3"):
        network(torch.zeros(2, 3, 40), torch.tensor(lengths))


def test_features_without_a_batch_dimension_are_refused():
    with pytest.raises(ValueError, match=r"features must be \(batch, frames, dim\)"):
        build_in_float64("mgru", SMALL_MGRU)(torch.zeros(3, 40))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("name", "options"), NETWORKS[:2])
def test_onednn_products_equal_those_in_float64(name, options, monkeypatch):
    monkeypatch.setattr(products, "_is_onednn_faster", lambda: True)
    monkeypatch.setattr(products, "_MIN_ONEDNN_MULTIPLY_ADDS", 0)
    float64_network = build_in_float64(name, options)
    features = torch.randn(2, 11, 40, dtype=torch.float64)
    grad_logits = torch.randn(2, 11, 61)

    def compute_logits_and_gradients(network, dtype):
        logits = network(features.to(dtype))
        gradients = torch.autograd.grad(logits, list(network.parameters()), grad_logits.to(dtype))
        return [logits, *gradients]

    actual = compute_logits_and_gradients(copy.deepcopy(float64_network).float(), torch.float32)
    expected = compute_logits_and_gradients(float64_network, torch.float64)
    torch.testing.assert_close(actual, expected, check_dtype=False, atol=1e-3, rtol=1e-3)
