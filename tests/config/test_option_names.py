"""Any argument of a network or a head can be set, and any other name is refused early."""

import re
from pathlib import Path

import pytest
from conftest import read_last

from speech import SpeechError, load_config

# The YAML files of this network and this head leave out `scale` and `margin`.
PLUGIN = """
import torch
import speech

class ScaledLinear(torch.nn.Linear):
    def forward(self, features, lengths=None):
        return self.scale * super().forward(features)

@speech.model_constructor
def scaled_linear(input_dim: int, output_dim: int, scale: float = 1.0):
    network = ScaledLinear(input_dim, output_dim)
    network.scale = scale
    return network

@speech.model_constructor
def takes_anything(input_dim: int, output_dim: int, **options):
    return ScaledLinear(input_dim, output_dim)

@speech.register_head
class WithMargin(speech.Head):
    def __init__(self, inventory, margin: float = 0.0):
        super().__init__(inventory)
        self.margin = margin

    def loss(self, outputs, feed):
        total = torch.nn.functional.cross_entropy(outputs.mT, feed["labels"], reduction="sum")
        return total + self.margin, feed["lengths"].sum().item()
"""


@pytest.fixture
def user_parts():
    """Write the plugin and its YAML files, and return the overrides that choose them."""
    Path("parts.py").write_text(PLUGIN)
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/scaled_linear.yaml").write_text("name: scaled_linear")
    Path("conf/loss").mkdir()
    Path("conf/loss/with_margin.yaml").write_text("kind: with_margin")
    return ["plugins=[parts.py]", "model=scaled_linear", "loss=with_margin"]


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_an_argument_that_no_yaml_file_has_can_be_set(user_parts, prefix):
    config = load_config(*user_parts, f"{prefix}model.scale=0.5", f"{prefix}loss.margin=0.25")
    assert config.model == {"name": "scaled_linear", "scale": 0.5}
    assert config.loss["margin"] == 0.25


@pytest.mark.slow
def test_such_an_argument_reaches_the_network_in_a_run_and_in_a_sweep(
    speech, base_arguments, user_parts
):
    options = [*base_arguments, *user_parts, "trainer.max_steps=1"]
    speech("train", *options, "model.scale=0.5", "hydra.run.dir=run")
    folders = ["hydra.sweep.dir=sweep", "hydra.sweep.subdir='scale${model.scale}'"]
    speech("train", "-m", *options, "model.scale=2.0,3.0", *folders)
    for folder, scale in (("run", 0.5), ("sweep/scale2.0", 2.0), ("sweep/scale3.0", 3.0)):
        assert read_last(folder)["constructor"]["arguments"]["scale"] == scale

    assert load_config("init_from=run", "plugins=[parts.py]", "loss.margin=1.0").loss["margin"] == 1
    with pytest.raises(SpeechError, match=r"would alter the run: loss\.margin"):
        load_config("resume=run", "loss.margin=1.0")
    with pytest.raises(SpeechError, match="Did you mean margin"):
        load_config("resume=run", "loss.margn=1.0")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.scal=2", "model=scaled_linear: scal is not an option. Did you mean scale?"),
        ("loss.margn=2", "loss=with_margin: margn is not an option. Did you mean margin?"),
        ("model.bank_size=2", "chosen model, but of model=cbhg. The options of scaled_linear are"),
        ("loss.band=2", "loss.band is not a setting of the chosen loss, but of loss=transducer."),
    ],
)
def test_any_other_name_is_refused_before_a_folder_is_written(
    speech, user_parts, override, message
):
    with pytest.raises(SpeechError, match=re.escape(message)):
        load_config(*user_parts, override)
    # With a pretrained encoder, the network is built only after the run's folder has been written.
    run = [override, "features=wav2vec2", "data=synthetic", "hydra.run.dir=out"]
    sweep = ["-m", f"{override},3", "data=synthetic", "hydra.sweep.dir=out"]
    for arguments in (run, sweep):
        assert message in speech("train", *arguments, *user_parts, fails=True).err
        assert not Path("out").exists()


def test_a_sweep_is_refused_if_one_of_its_networks_lacks_the_option(speech, base_arguments):
    sweep = ["-m", "model=cbhg,mgru", "model.bank_size=2", "hydra.sweep.dir=sweep"]
    assert "The options of mgru are" in speech("train", *sweep, *base_arguments, fails=True).err
    assert not Path("sweep").exists()


@pytest.mark.parametrize("network", ["takes_anything", "not_registered_yet"])
def test_names_that_cannot_be_checked_are_left_to_training(user_parts, network):
    assert load_config(*user_parts, f"model.name={network}", "model.size=3").model["size"] == 3


def test_with_init_from_the_options_are_those_of_the_checkpoints_network():
    config = load_config("init_from=english", "model.num_layers=3", "+model.dropout=0.3")
    assert config.model["name"] == "mgru"
    assert config.model["dropout"] == 0.3
    with pytest.raises(SpeechError, match="but of model=cbhg"):
        load_config("init_from=english", "model.bank_size=2")


def test_with_init_from_a_setting_of_another_loss_is_accepted():
    assert load_config("init_from=english", "loss.ctc_weight=0.5").loss["ctc_weight"] == 0.5
