import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import speech
from speech import get_loadable_checkpoint, get_networks, get_trainer, model_constructor
from speech.errors import CheckpointError, ConfigError
from speech.model.checkpoint import load_checkpoint, save_checkpoint

SMALL = {"hidden_size": 4, "num_layers": 1}


def test_every_export_resolves_and_importing_is_lazy():
    assert all(getattr(speech, name).__name__ == name for name in speech.__all__)
    code = "import speech.cli.arguments, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_trainers_and_unknown_names():
    assert {get_trainer(name) for name in ("cbhg", "mgru", "sligru")} == {speech.TIMITTrainer}
    assert isinstance(get_networks("cbhg"), speech.CBHGNet)
    for function in (get_networks, get_trainer):
        with pytest.raises(NotImplementedError, match=r"cbhg.*mgru.*sligru.*plugins=\["):
            function("lstm")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hiden_size": 3}, "Did you mean hidden_size"),
        ({"hidden_size": "big"}, "whole number"),
        ({"activation": "gelu"}, "relu, tanh"),
        ({"dropout": 1.0}, "below 1"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        get_networks("mgru", **options)


@pytest.mark.parametrize("name", ["cbhg", "mgru", "sligru"])
def test_a_network_takes_its_own_yaml_and_shares_its_defaults(name):
    options = speech.load_config(f"model={name}").model
    defaults = get_networks(name).constructor.arguments
    arguments = get_networks(**options).constructor.arguments
    departures = {key for key in defaults if not np.array_equal(defaults[key], arguments[key])}
    assert departures <= {"dropout", "layer_dropout"}  # The classes have the published ones.


def test_a_plugin_network_that_is_too_large_is_named():
    @model_constructor
    def enormous(size: int):
        return nn.Linear(size, size)

    with pytest.raises(speech.SpeechError, match="enormous is too large"):
        get_networks("enormous", size=10**8)


def test_constructor_record_is_plain_complete_and_copied():
    @model_constructor
    def with_extras(sizes, *more, bias=False, **rest):
        return nn.Linear(*sizes, bias=bias), "an optimiser"

    sizes = [np.int64(3), 2]
    net, other = with_extras(sizes, 7, colour="red")
    sizes[1] = 99
    assert other == "an optimiser"
    assert net.constructor.arguments == {
        "sizes": [3, 2],
        "more": (7,),
        "bias": False,
        "colour": "red",
    }
    assert type(net.constructor.arguments["sizes"][0]) is int
    again = net.constructor.get()
    assert again.weight.shape == (2, 3) and again.constructor == net.constructor
    assert not torch.equal(again.weight, net.weight)
    with pytest.raises(ConfigError, match=r"'sizes' of with_extras is a .*Path"):
        with_extras(Path())


def test_prefixes_are_stripped_only_at_the_front():
    state = {"module._orig_mod.module.w": 1, "conv_module.weight": 2, "a.module.w": 3}
    assert get_loadable_checkpoint(state) == {"w": 1, "conv_module.weight": 2, "a.module.w": 3}
    with pytest.raises(ValueError, match="both become 'w'"):
        get_loadable_checkpoint({"module.w": 1, "w": 2})


@pytest.mark.parametrize("key", [None, "net", "model_state_dict", "state_dict"])
def test_plain_state_dicts_from_data_parallel_load(key):
    parallel = get_networks("mgru", is_cuda=False, is_multi_gpu=True, **SMALL).eval()
    assert isinstance(parallel, nn.DataParallel)
    torch.save({key: parallel.state_dict(), "epoch": 3} if key else parallel.state_dict(), "w.pt")
    features = torch.randn(2, 5, 40)
    assert torch.equal(
        get_networks("mgru", "w.pt", False, **SMALL).eval()(features), parallel(features)
    )


def test_a_checkpoint_brings_its_own_sizes(trained_run):
    net = get_networks("mgru", trained_run)
    assert net.constructor.arguments["hidden_size"] == 64
    assert get_networks("mgru", trained_run, conv_bins=None).constructor == net.constructor
    with pytest.raises(CheckpointError, match="holds the network 'mgru', not 'cbhg'"):
        get_networks("cbhg", trained_run)


def test_a_mismatch_is_explained():
    torch.save(get_networks("mgru", **SMALL).state_dict(), "w.pt")
    with pytest.raises(CheckpointError, match=r"(?s)w.pt.*missing: layers.1.*is \(8, 40\), not"):
        get_networks("mgru", "w.pt")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("trap",)


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.ones(8).numpy().tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:300]), "truncated"),
        (lambda p: p.write_bytes(b""), "truncated"),
        (lambda p: p.write_text("hello, world"), "not a checkpoint"),
        (flip_a_weight, "checksum"),
        (lambda p: torch.save([1, 2], p), "no network weights"),
        (lambda p: torch.save({"format_version": 99}, p), "version 99.*Upgrade"),
        (lambda p: torch.save({"net": Trap()}, p), "could run code"),
        (lambda p: torch.save({"args": argparse.Namespace()}, p), "could run code"),
        (lambda p: p.unlink(), "no such file"),
    ],
)
def test_bad_checkpoints_are_refused(spoil, message):
    path = Path("c.pt")
    save_checkpoint({"net": {"w": torch.ones(100)}}, path)
    spoil(path)
    with pytest.raises(CheckpointError, match=f"c.pt: .*{message}"):
        load_checkpoint(path)
    assert not Path("trap").exists()


def test_a_failed_save_leaves_the_previous_checkpoint(monkeypatch):
    path = Path("c.pt")
    save_checkpoint({"net": {"w": torch.ones(3)}}, path)

    def fill_the_disk(file, data):
        with file.open("wb") as partial:
            partial.write(data[:50])
        raise OSError(28, "No space left on device")

    with pytest.raises(ConfigError, match=r"checkpoint\.state is a ndarray"):
        save_checkpoint({"net": {"w": torch.zeros(3)}, "state": np.zeros(2)}, path)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(CheckpointError, match="No space left"):
        save_checkpoint({"net": {"w": torch.zeros(3)}}, path)
    assert load_checkpoint(path)["net"]["w"].tolist() == [1, 1, 1]
    assert list(Path().iterdir()) == [path]
