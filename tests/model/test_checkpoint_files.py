"""Saving and loading checkpoints, including DataParallel state dicts and damaged files."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from speech import get_loadable_checkpoint, get_networks
from speech.errors import CheckpointError, ConfigError
from speech.model.checkpoint import load_checkpoint, save_checkpoint

SMALL_SIZES = {"hidden_size": 4, "num_layers": 1}


def test_wrapper_prefixes_are_removed_only_from_the_start_of_a_key():
    state = {"module._orig_mod.module.w": 1, "conv_module.weight": 2, "a.module.w": 3}
    assert get_loadable_checkpoint(state) == {"w": 1, "conv_module.weight": 2, "a.module.w": 3}
    with pytest.raises(ValueError, match="both become 'w'"):
        get_loadable_checkpoint({"module.w": 1, "w": 2})


@pytest.mark.parametrize("key", [None, "net", "model_state_dict", "state_dict"])
def test_a_data_parallel_state_dict_loads(key):
    wrapped = get_networks("mgru", is_cuda=False, is_multi_gpu=True, **SMALL_SIZES).eval()
    assert isinstance(wrapped, nn.DataParallel)
    state_dict = wrapped.state_dict()
    torch.save({key: state_dict, "epoch": 3} if key else state_dict, "w.pt")
    loaded = get_networks("mgru", "w.pt", is_cuda=False, **SMALL_SIZES).eval()
    features = torch.randn(2, 5, 40)
    assert torch.equal(loaded(features), wrapped(features))


def test_weights_that_do_not_fit_are_listed():
    torch.save(get_networks("mgru", **SMALL_SIZES).state_dict(), "w.pt")
    with pytest.raises(CheckpointError, match=r"(?s)w.pt.*missing: layers.1.*is \(8, 40\), not"):
        get_networks("mgru", "w.pt")


class CreatesFolderWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def flip_one_bit_of_a_weight(path):
    content = bytearray(path.read_bytes())
    weights_start = content.index(torch.ones(8).numpy().tobytes())
    content[weights_start] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("hello, world"), "not a checkpoint"),
        (flip_one_bit_of_a_weight, "checksum"),
        (lambda path: torch.save([1, 2], path), "no network weights"),
        (lambda path: torch.save({"format_version": 99}, path), "version 99.*Upgrade"),
        (lambda path: torch.save({"net": CreatesFolderWhenUnpickled()}, path), "could run code"),
        (lambda path: torch.save({"args": argparse.Namespace()}, path), "could run code"),
        (lambda path: path.unlink(), "no such file"),
    ],
)
def test_a_bad_checkpoint_is_refused(damage, message):
    path = Path("c.pt")
    save_checkpoint({"net": {"w": torch.ones(100)}}, path)
    damage(path)
    with pytest.raises(CheckpointError, match=f"c.pt: .*{message}"):
        load_checkpoint(path)
    assert not Path("unpickled").exists()


def test_a_failed_save_leaves_the_previous_checkpoint(monkeypatch):
    path = Path("c.pt")
    save_checkpoint({"net": {"w": torch.ones(3)}}, path)

    with pytest.raises(ConfigError, match=r"checkpoint\.state is a ndarray"):
        save_checkpoint({"net": {"w": torch.zeros(3)}, "state": np.zeros(2)}, path)

    def write_until_disk_is_full(destination, content):
        with destination.open("wb") as file:
            file.write(content[:50])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    with pytest.raises(CheckpointError, match="No space left"):
        save_checkpoint({"net": {"w": torch.zeros(3)}}, path)

    assert load_checkpoint(path)["net"]["w"].tolist() == [1, 1, 1]
    assert list(Path().iterdir()) == [path]
