"""`get_networks`, the record that rebuilds a network, and the names that the package exports."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import speech
from speech import get_networks, get_trainer, model_constructor
from speech.errors import CheckpointError, ConfigError


def test_every_exported_name_resolves():
    assert all(getattr(speech, name).__name__ == name for name in speech.__all__)


@pytest.mark.slow
def test_parsing_arguments_does_not_import_torch():
    code = "import speech.cli.arguments, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_built_in_name_gives_its_network_and_its_trainer():
    assert {get_trainer(name) for name in ("cbhg", "mgru", "sligru")} == {speech.TIMITTrainer}
    assert isinstance(get_networks("cbhg"), speech.CBHGNet)


@pytest.mark.parametrize("look_up", [get_networks, get_trainer])
def test_an_unknown_name_lists_the_known_ones(look_up):
    with pytest.raises(NotImplementedError, match=r"cbhg.*mgru.*sligru.*plugins=\["):
        look_up("lstm")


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
def test_a_network_accepts_its_yaml_file_which_has_the_same_defaults(name):
    yaml_options = speech.load_config(f"model={name}").model
    from_class = get_networks(name).constructor.arguments
    from_yaml = get_networks(**yaml_options).constructor.arguments
    differing = {key for key in from_class if not np.array_equal(from_class[key], from_yaml[key])}
    # The classes have the published dropout rates, and the YAML files have tuned ones.
    assert differing <= {"dropout", "layer_dropout"}


def test_a_plugin_network_that_is_too_large_is_named():
    @model_constructor
    def enormous(size: int):
        return nn.Linear(size, size)

    with pytest.raises(speech.SpeechError, match="enormous is too large"):
        get_networks("enormous", size=10**8)


def test_the_constructor_records_a_plain_copy_of_every_argument():
    @model_constructor
    def with_extras(sizes, *extra_arguments, bias=False, **extra_options):
        return nn.Linear(*sizes, bias=bias), "an optimiser"

    sizes = [np.int64(3), 2]
    network, second_result = with_extras(sizes, 7, colour="red")
    sizes[1] = 99
    assert second_result == "an optimiser"
    assert network.constructor.arguments == {
        "sizes": [3, 2],
        "extra_arguments": (7,),
        "bias": False,
        "colour": "red",
    }
    assert type(network.constructor.arguments["sizes"][0]) is int

    rebuilt = network.constructor.get()
    assert rebuilt.weight.shape == (2, 3)
    assert rebuilt.constructor == network.constructor
    assert not torch.equal(rebuilt.weight, network.weight)

    with pytest.raises(ConfigError, match=r"'sizes' of with_extras is a .*Path"):
        with_extras(Path())


def test_a_checkpoint_supplies_the_sizes_of_its_network(trained_run):
    network = get_networks("mgru", trained_run)
    assert network.constructor.arguments["hidden_size"] == 64
    assert get_networks("mgru", trained_run, conv_bins=None).constructor == network.constructor
    with pytest.raises(CheckpointError, match="holds the network 'mgru', not 'cbhg'"):
        get_networks("cbhg", trained_run)
