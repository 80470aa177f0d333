"""Loading a pretrained encoder, and refusing one that cannot be used."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from speech.features.encoders import build_untrained_encoder


def test_a_missing_extra_gives_its_install_command(speech, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    error = speech("train", *tiny, "features=wav2vec2", fails=True).err
    assert 'pip install ".[pretrained]"' in error


def test_an_encoder_config_in_a_checkpoint_cannot_name_code():
    config = {
        "model_type": "wav2vec2",
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "conv_dim": [8] * 7,
        "auto_map": {"AutoModel": "x.Y"},
        "attn_implementation": "someone/kernel",
        "_attn_implementation": "someone/kernel",
    }
    encoder = build_untrained_encoder(json.dumps(config))
    assert encoder.config.hidden_size == 16
    assert "someone" not in encoder.config._attn_implementation
    assert not hasattr(encoder.config, "auto_map")


@pytest.mark.parametrize(
    "config_change",
    [{"num_hidden_layers": 11}, {"num_hidden_layers": 9}, {"intermediate_size": 16}],
)
def test_weights_that_do_not_match_the_config_are_refused(
    speech, tiny, tiny_encoder, config_change
):
    shutil.copytree(tiny_encoder, "broken")
    config_path = Path("broken/config.json")
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | config_change))
    error = speech("train", *tiny, "features=wav2vec2", "features.encoder=broken", fails=True).err
    assert "broken: " in error
    assert "do not match its config.json" in error


def test_truncated_weights_are_refused(speech, tiny, tiny_encoder):
    shutil.copytree(tiny_encoder, "broken")
    weights_path = Path("broken/model.safetensors")
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    error = speech("train", *tiny, "features=wav2vec2", "features.encoder=broken", fails=True).err
    assert "broken: " in error
    assert "cut short" in error
