"""Features from a frozen pretrained encoder."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_encoder

from speech import Recognizer
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings

CPU = torch.device("cpu")


def make_tone(sample_count):
    """Return a sine wave of variance 1."""
    return np.sin(np.arange(sample_count, dtype=np.float32) * np.pi / 10) * np.float32(2**0.5)


def compute_hidden_states(encoder, waveform):
    """Return each layer's (frames, hidden_size) output, as transformers computes it."""
    output = encoder(torch.from_numpy(waveform)[None], output_hidden_states=True)
    return [batch[0] for batch in output.hidden_states]


def test_features_are_the_hidden_states_of_the_encoder(tiny_encoder):
    from transformers import Wav2Vec2Model

    settings = FeatureSettings("wav2vec2", "global", encoder=str(tiny_encoder), layers=(0, 3))
    extractor = build_extractor(settings, CPU)
    tone = make_tone(8000)
    hidden_states = compute_hidden_states(Wav2Vec2Model.from_pretrained(tiny_encoder).eval(), tone)
    expected = torch.cat([hidden_states[0], hidden_states[3]], dim=1)

    torch.testing.assert_close(extractor(tone / 50), expected, atol=1e-3, rtol=0)
    assert len(extractor._encoder.encoder.layers) == 3
    assert extractor.grid.centres(2).tolist() == [200, 520]
    for sample_count in (1, 400, 719, 720):
        assert len(extractor(tone[:sample_count])) == extractor.frame_count(sample_count)


@pytest.mark.parametrize("normalises", [True, False])
def test_the_waveform_is_scaled_as_the_preprocessor_or_the_checkpoint_says(normalises):
    import transformers

    make_encoder("encoder", 0, layers=2, feat_extract_norm="layer", conv_bias=True)
    preprocessor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises)
    preprocessor.save_pretrained("encoder")
    reference_encoder = transformers.AutoModel.from_pretrained("encoder")
    # A tone and then silence, so that the speech level differs much from the variance.
    at_speech_level_1 = np.pad(make_tone(16000), (0, 16000))
    waveform = at_speech_level_1 / 10
    preprocessed = preprocessor(waveform, sampling_rate=16000).input_values[0]

    settings = FeatureSettings("wav2vec2", "global", encoder="encoder", layers=(1,))
    new_extractor = build_extractor(settings, CPU)
    Path("encoder/preprocessor_config.json").unlink()
    restored_extractor = build_extractor(settings, CPU, new_extractor.state_dict())
    legacy_state = {"fingerprint": new_extractor.state_dict()["fingerprint"]}
    legacy_extractor = build_extractor(settings, CPU, legacy_state)

    for extractor, encoder_input, tolerance in [
        (new_extractor, preprocessed, 1e-4),
        (restored_extractor, preprocessed, 1e-4),
        (legacy_extractor, at_speech_level_1, 0.02),
    ]:
        expected = compute_hidden_states(reference_encoder, encoder_input)[1]
        torch.testing.assert_close(extractor(waveform), expected, atol=tolerance, rtol=0)
    assert legacy_extractor.state_dict() == legacy_state
    assert legacy_extractor.identity != new_extractor.identity


@pytest.mark.slow
def test_a_checkpoint_identifies_its_encoder_by_the_weights(
    speech, tiny, tiny_encoder, corpus_root
):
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
    shutil.copytree(tiny_encoder, "moved")
    speech("evaluate", "run", "encoder=moved", "report=false")
    feature_caches = list(Path("data/cache").glob("*/CACHEDIR.TAG"))
    assert len(feature_caches) == 1


def test_log_mel_frames_are_joined_with_the_encoders_features_at_their_times(tiny_encoder):
    settings = FeatureSettings("wav2vec2", encoder=str(tiny_encoder), layers=(1,))
    samples = np.random.default_rng(0).standard_normal(4321, np.float32)
    encoded = build_extractor(settings, CPU)(samples).numpy()
    log_mel = build_extractor(FeatureSettings(), CPU)(samples).numpy()
    encoder_centres = 200 + 320 * np.arange(len(encoded))
    log_mel_centres = 160 * np.arange(len(log_mel))
    interpolated = [np.interp(log_mel_centres, encoder_centres, channel) for channel in encoded.T]

    settings = replace(settings, with_fbank=True)
    state = build_extractor(settings, CPU).state_dict()
    extractor = build_extractor(settings, CPU, state)
    np.testing.assert_allclose(
        extractor(samples), np.column_stack([*interpolated, log_mel]), atol=1e-5
    )
    assert extractor.grid.centres(len(log_mel)).tolist() == log_mel_centres.tolist()
    for sample_count in (1, 159, 160, 720):
        assert extractor(samples[:sample_count]).shape == (extractor.frame_count(sample_count), 48)

    gain_offsets, _ = extractor.get_gain_and_tilt_offsets()
    assert gain_offsets == pytest.approx(8 * [0] + 40 * [np.log(10) / 10])

    # In a live stream, only the log-mel energies are normalised with the earlier audio.
    later_frames = extractor.extract_from(samples, first_frame=7)
    torch.testing.assert_close(later_frames[:, :8], extractor(samples[7 * 160 :])[:, :8])
    np.testing.assert_array_equal(later_frames[:, 8:], log_mel[7:])
