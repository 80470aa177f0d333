import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_encoder

from speech import Recognizer
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings


def test_features_are_the_encoders_own_hidden_states(tiny_encoder):
    from transformers import Wav2Vec2Model

    settings = FeatureSettings("wav2vec2", "global", encoder=str(tiny_encoder), layers=(0, 3))
    extractor = build_extractor(settings, torch.device("cpu"))
    wave = np.sin(np.arange(8000, dtype=np.float32) * np.pi / 10) * np.float32(2**0.5)
    whole = Wav2Vec2Model.from_pretrained(tiny_encoder).eval()
    states = whole(torch.from_numpy(wave)[None], output_hidden_states=True).hidden_states
    expected = torch.cat([states[0][0], states[3][0]], dim=1)
    torch.testing.assert_close(extractor(wave / 50), expected, atol=1e-3, rtol=0)
    assert len(extractor._model.encoder.layers) == 3
    assert extractor.grid.centres(2).tolist() == [200, 520]
    for samples in (1, 400, 719, 720):
        assert len(extractor(wave[:samples])) == extractor.frame_count(samples)


def test_a_checkpoint_knows_its_encoder(speech, tiny, tiny_encoder, corpus_root):
    shutil.copytree(tiny_encoder, "encoder")
    speech("train", *tiny, "features=wav2vec2", "features.encoder=encoder", "hydra.run.dir=run")
    audio = next(corpus_root.rglob("SA1.WAV"))
    assert np.diff(Recognizer.load("run").posteriorgram(audio).times) == pytest.approx(0.02)
    make_encoder("encoder", seed=1)
    assert "its weights differ" in speech("transcribe", "run", audio, fails=True).err
    shutil.rmtree("encoder")
    assert "cannot be loaded" in speech("transcribe", "run", audio, fails=True).err
    speech("transcribe", "run", audio, "--encoder", tiny_encoder)
    speech("evaluate", "checkpoint=run", f"encoder={tiny_encoder}", "report=false")
    speech("evaluate", "run", f"encoder={shutil.copytree(tiny_encoder, 'moved')}", "report=false")
    assert len(list(Path("data/cache").glob("*/CACHEDIR.TAG"))) == 1


def test_a_missing_extra_gives_its_install_command(speech, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert (
        'pip install ".[pretrained]"' in speech("train", *tiny, "features=wav2vec2", fails=True).err
    )
