import copy

import pytest
import torch
from reference import assert_same_with_gradients, plain_cbhg, plain_recurrence, recurrence_case

from speech import get_networks
from speech import jit as threads
from speech.networks import products
from speech.networks.cbhg import BidirectionalGRU
from speech.networks.dropout import Dropout
from speech.networks.kernels import Cell, recur
from speech.networks.packing import Packing

SMALL_CBHG = {"prenet_sizes": [12, 8], "bank_size": 4, "bank_channels": 6, "hidden_size": 5}
NETWORKS = [
    ("cbhg", SMALL_CBHG),
    ("mgru", {"hidden_size": 9, "num_layers": 2}),
    ("mgru", {"hidden_size": 9, "num_layers": 2, "conv_channels": [3, 4], "conv_bins": 20}),
    ("cbhg", {**SMALL_CBHG, "conv_channels": [3], "pooling": False, "gru_layers": 2}),
    ("mgru", {"hidden_size": 9, "activation": "tanh", "share_directions": False}),
    ("mgru", {"hidden_size": 9, "num_layers": 1, "conv_channels": [3], "group_frames": 3}),
    ("sligru", {"hidden_size": 9, "num_layers": 2, "bidirectional": False}),
]
CELLS = [Cell(), Cell(tanh=True), Cell(layer_norm=True), Cell(tanh=True, layer_norm=True)]


def small(name, options):
    return get_networks(name, is_cuda=False, dropout=0.0, **options).double()


@pytest.mark.parametrize("backend", ["portable", "fused"])
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("directions", "sets"), [(2, 1), (2, 2), (1, 1)])
def test_recurrence_equals_the_plain_equations(backend, cell, directions, sets):
    lengths = [5, 1, 9, 9, 3, 7]
    inputs, weight, mask, packing = recurrence_case(lengths, 19, directions, sets, torch.float64)
    fused = recur(cell, inputs, weight, mask, packing, backend=backend)
    plain = plain_recurrence(cell, inputs, weight, mask, lengths)
    assert_same_with_gradients(fused, plain, [inputs, weight], 1e-9)
    with torch.no_grad():
        assert torch.equal(recur(cell, inputs, weight, mask, packing, backend=backend), fused)


@pytest.mark.parametrize("openmp", [True, False])
def test_thread_count_does_not_change_the_recurrence(openmp, monkeypatch):
    inputs, weight, mask, packing = recurrence_case(list(range(1, 18)), 32, 2, 1, torch.float32)
    alone = recur(Cell(), inputs, weight, mask, packing)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    if not openmp:
        monkeypatch.setattr(threads, "openmp_parallel", lambda: None)
    assert_same_with_gradients(recur(Cell(), inputs, weight, mask, packing), alone, [inputs], 0)


def test_an_error_in_a_worker_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        threads.run_in_parallel(lambda index: 1 / (index - 1), 2, threads=2)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("column", [0, 4])
def test_recurrence_does_not_hide_nan(cell, column):
    inputs, weight, mask, packing = recurrence_case([4], 4, 2, 1, torch.float32)
    inputs.data[1, 0, column] = torch.nan
    assert recur(cell, inputs, weight, mask, packing).isnan().any()


def test_fused_gru_equals_torch_gru():
    layer = BidirectionalGRU(5, 7).double()
    packing = Packing(torch.empty(3, 8, 5), torch.tensor([4, 7, 1]))
    frames = torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
    fused, stock = layer(frames, packing), layer.stock_forward(frames, packing)
    assert_same_with_gradients(fused, stock, [frames, *layer.parameters()], 1e-9)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("bank_size", [1, 4, 5])
def test_cbhg_equals_stock_layers(training, bank_size):
    net = small("cbhg", {**SMALL_CBHG, "bank_size": bank_size}).train(training)
    features = torch.randn(11, 40, dtype=torch.float64)
    ours, plain = net(features[None])[0], plain_cbhg(net, features)
    assert_same_with_gradients(ours, plain, list(net.parameters()), 1e-9)


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_logits_are_the_same_alone_and_in_a_padded_batch(name, options):
    net, lengths = small(name, options).eval(), torch.tensor([6, 13, 1, 2])
    features = torch.randn(4, 15, 40, dtype=torch.float64)
    features[torch.arange(15) >= lengths[:, None]] = torch.nan
    together = net(features, lengths)
    assert together.shape == (4, 15, 61)
    for row, length in enumerate(lengths):
        torch.testing.assert_close(together[row, :length], net(features[[row], :length])[0])


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_padding_stays_out_of_batch_norm(name, options):
    tight = small(name, options)
    loose, lengths = copy.deepcopy(tight), torch.tensor([6, 4])
    features = torch.randn(2, 20, 40, dtype=torch.float64)
    noisy = torch.where((torch.arange(20) < lengths[:, None])[..., None], features, 1e6)
    torch.testing.assert_close(tight(features[:, :6], lengths), loose(noisy, lengths)[:, :6])
    torch.testing.assert_close(tight.state_dict(), loose.state_dict())


@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_networks_train_under_autocast_and_on_one_frame(name, options):
    net = get_networks(name, is_cuda=False, **options)
    for features in (torch.randn(2, 9, 40), torch.randn(1, 1, 40)):
        with torch.autocast("cpu", torch.bfloat16):
            logits = net(features)
        logits.float().square().mean().backward()
        assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


def test_default_sizes_are_the_published_ones():
    cbhg, mgru = get_networks("cbhg"), get_networks("mgru")
    assert [tuple(k.shape) for k in cbhg.bank.kernels] == [(128, k, 128) for k in range(1, 17)]
    assert (len(cbhg.highways), cbhg.recurrence.gru.hidden_size) == (4, 128)
    assert [tuple(layer.recurrent.shape) for layer in mgru.layers] == [(1, 512, 256)] * 4
    weight = mgru.layers[0].recurrent[0].cpu()
    torch.testing.assert_close(weight.T @ weight, torch.eye(256), atol=1e-4, rtol=0)
    assert get_networks("sligru").layers[0].cell.layer_norm


@pytest.mark.parametrize("lengths", [[0, 3], [3, 4], [3]])
def test_impossible_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match="lengths must be 2 numbers from 1 to 3"):
        small(*NETWORKS[1])(torch.zeros(2, 3, 40), torch.tensor(lengths))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.3)(torch.ones(499, 401))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), (torch.bfloat16, 2e-2)])
def test_the_compiled_loops_in_the_precisions_of_training(cell, precision, tolerance):
    lengths = [5, 1, 9, 9, 3, 7, 8]  # Every number of rows in a tile, over several panels.
    inputs, weight, mask, packing = recurrence_case(lengths, 67, 2, 1, torch.float32)
    with torch.autocast("cpu", precision, enabled=precision is not None):
        fused = recur(cell, inputs, weight, mask, packing).double()
    plain = plain_recurrence(cell, inputs.double(), weight.double(), mask.double(), lengths)
    probe = torch.randn_like(plain)
    found, wanted = ([y, *torch.autograd.grad(y, [inputs, weight], probe)] for y in (fused, plain))
    for one, other in zip(found, wanted, strict=True):
        # Rounding can switch a ReLU on or off, which changes its whole gradient.
        assert (one - other).norm() < (1 if cell.tanh else 4) * tolerance * other.norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("name", "options"), NETWORKS[:2])
def test_onednn_products_equal_those_in_float64(name, options, monkeypatch):
    monkeypatch.setattr(products, "_prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "_WORTH_IT", 0)
    exact, features = small(name, options), torch.randn(2, 11, 40, dtype=torch.float64)
    ours, probe, found = copy.deepcopy(exact).float(), torch.randn(2, 11, 61), []
    for net, dtype in ((ours, torch.float32), (exact, torch.float64)):
        logits = net(features.to(dtype))
        gradients = torch.autograd.grad(logits, list(net.parameters()), probe.to(dtype))
        found.append([logits, *gradients])
    torch.testing.assert_close(*found, check_dtype=False, atol=1e-3, rtol=1e-3)


def test_the_stock_gru_leaves_bfloat16_autocast():
    layer, seen = BidirectionalGRU(4, 3), []
    layer.gru.register_forward_pre_hook(lambda *_: seen.append(torch.is_autocast_enabled("cpu")))
    with torch.autocast("cpu", torch.bfloat16):
        layer.stock_forward(torch.randn(5, 4).bfloat16(), Packing(torch.empty(1, 5, 4)))
    assert seen == [False]
