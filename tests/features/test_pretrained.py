import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_same_run, make_encoder, read_last, read_results
from torch.nn.utils.rnn import pad_sequence

from speech import NetConstructor, Recognizer, evaluate
from speech.features.build import build_extractor
from speech.features.encoders import blank_encoder, load_encoder
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.model.finetuning import with_encoder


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


@pytest.mark.parametrize("normalises", [True, False])
def test_a_frozen_encoder_gets_its_own_input_unless_its_checkpoint_had_another(normalises):
    import transformers

    make_encoder("encoder", 0, layers=2, feat_extract_norm="layer", conv_bias=True)
    preparing = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises)
    preparing.save_pretrained("encoder")
    settings = FeatureSettings("wav2vec2", "global", encoder="encoder", layers=(1,))
    original, cpu = transformers.AutoModel.from_pretrained("encoder"), torch.device("cpu")
    # A tone and then silence, whose speech level is far from its variance.
    tone = np.pad(np.sin(np.arange(16000, dtype=np.float32) * np.pi / 10) * 2**0.5, (0, 16000))
    wave = tone / 10
    new = build_extractor(settings, cpu)
    Path("encoder/preprocessor_config.json").unlink()
    reopened = build_extractor(settings, cpu, new.state_dict())
    released = {"fingerprint": new.state_dict()["fingerprint"]}
    old = build_extractor(settings, cpu, released)
    own = preparing(wave, sampling_rate=16000).input_values[0]
    for extractor, given, tolerance in ((new, own, 1e-4), (reopened, own, 1e-4), (old, tone, 0.02)):
        states = original(torch.from_numpy(given)[None], output_hidden_states=True).hidden_states
        torch.testing.assert_close(extractor(wave), states[1][0], atol=tolerance, rtol=0)
    assert old.state_dict() == released and old.identity != new.identity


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


@pytest.mark.parametrize("kind", ["Wav2Vec2", "Hubert", "WavLM"])
@pytest.mark.parametrize("normalises", [True, False])
def test_before_tuning_it_is_the_original_model_on_its_own_input(kind, normalises):
    import transformers

    options = {"do_stable_layer_norm": normalises, "feat_extract_norm": "layer", "conv_bias": True}
    make_encoder("encoder", 0, kind, layers=2, **options)
    preparing = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises)
    preparing.save_pretrained("encoder")
    settings = FeatureSettings("wav2vec2", encoder="encoder", finetune=True)
    extractor = build_extractor(settings, torch.device("cpu"))
    top = NetConstructor("mgru", {"input_dim": 8}).get()
    top.forward = lambda frames, lengths: frames
    waves = [0.1 * np.random.default_rng(0).random(n, np.float32) for n in (8000, 5000)]
    features = [extractor(wave) for wave in waves]
    found = with_encoder(top, extractor, FinetuneSettings()).eval()(
        pad_sequence(features, batch_first=True), torch.tensor([len(f) for f in features])
    )
    original = transformers.AutoModel.from_pretrained("encoder")
    for row, wave in zip(found, waves, strict=True):
        expected = original(**preparing(wave, sampling_rate=16000, return_tensors="pt"))[0][0]
        expected = torch.nn.functional.layer_norm(expected, [8])
        torch.testing.assert_close(row[::2][: len(expected), :8], expected, atol=1e-4, rtol=0)
    assert extractor.grid.centres(2).tolist() == [200, 360]
    assert [len(f) for f in features] == [extractor.frame_count(len(wave)) for wave in waves]


def test_fine_tuning_starts_frozen_resumes_exactly_and_needs_no_original(
    speech, tiny, tiny_encoder, corpus_root
):
    shutil.copytree(tiny_encoder, "encoder")
    options = [*tiny, "features=wav2vec2", "features.encoder=encoder", "features.finetune=true"]
    options += ["features.keep_layers=2", "finetune.encoder_lr=1e-3", "trainer.ema_decay=0"]
    original = load_encoder("encoder").state_dict()
    key = "encoder.layers.1.attention.v_proj.weight"
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    assert torch.equal(read_last("run")["encoder"][key], original[key])
    shutil.rmtree("encoder")
    speech("train", "resume=run", "trainer.max_steps=null", "finetune.gradient_checkpointing=true")
    assert_same_run("whole", "run")
    tuned, groups = (
        read_last("run")["encoder"],
        read_last("run")["resume"]["optimizer"]["param_groups"],
    )
    assert not torch.equal(tuned[key], original[key]) and not any("layers.2" in k for k in tuned)
    assert groups[2]["lr"] == pytest.approx(groups[0]["lr"] / 2)
    assert evaluate("run", "dev").by_utterance == read_results("run")["by_utterance"]
    audio = next(corpus_root.rglob("SA1.WAV"))
    for command in ("transcribe", "ppg", "align"):
        speech(command, "run", audio, "--out", command)
    speech(
        "train",
        *tiny,
        "init_from=run/checkpoints/last.pt",
        "trainer.max_steps=1",
        "hydra.run.dir=more",
    )
    assert torch.equal(read_last("more")["encoder"][key], tuned[key])


def test_an_encoder_in_a_checkpoint_cannot_name_code():
    config = {"model_type": "wav2vec2", "hidden_size": 16, "num_attention_heads": 2}
    config |= {"num_hidden_layers": 1, "conv_dim": [8] * 7, "auto_map": {"AutoModel": "x.Y"}}
    config |= dict.fromkeys(("attn_implementation", "_attn_implementation"), "someone/kernel")
    model = blank_encoder(json.dumps(config))
    assert model.config.hidden_size == 16 and "someone" not in model.config._attn_implementation
    assert not hasattr(model.config, "auto_map")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 11}, "do not match its config.json"),
        ({"num_hidden_layers": 9}, "do not match its config.json"),
        ({"intermediate_size": 16}, "do not match its config.json"),
        (None, "cut short"),
    ],
)
def test_an_encoder_that_is_not_whole_is_refused_by_name(
    speech, tiny, tiny_encoder, change, message
):
    folder = Path(shutil.copytree(tiny_encoder, "broken"))
    config, weights = folder / "config.json", folder / "model.safetensors"
    if change:
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    else:
        weights.write_bytes(weights.read_bytes()[:-100])
    error = speech("train", *tiny, "features=wav2vec2", "features.encoder=broken", fails=True).err
    assert message in error and "broken: " in error
