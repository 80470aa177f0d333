"""Log-mel energies, MFCCs, deltas and VTLP, and their independence of the recording level."""

import librosa
import numpy as np
import pytest
import torch
from scipy import signal

from speech.audio.reading import read_audio
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.features import filterbank
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings


def make_extractor(**settings):
    return build_extractor(FeatureSettings(**settings), torch.device("cpu"))


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).split("train")


@pytest.fixture(scope="module")
def waveform(utterances):
    return read_audio(utterances[0].audio)


@pytest.mark.parametrize(
    ("window_ms", "hop_ms", "num_mels", "preemphasis"),
    [(25, 10, 40, 0), (20, 5, 64, 0.97), (40, 12.5, 80, 0)],
)
def test_mel_power_equals_librosa(waveform, window_ms, hop_ms, num_mels, preemphasis):
    extractor = make_extractor(
        window_ms=window_ms, hop_ms=hop_ms, num_mels=num_mels, preemphasis=preemphasis
    )
    expected = librosa.feature.melspectrogram(
        y=signal.lfilter([1, -preemphasis], [1], waveform),
        sr=16000,
        n_fft=512 if window_ms < 32 else 1024,
        win_length=16 * window_ms,
        hop_length=int(16 * hop_ms),
        n_mels=num_mels,
    )
    assert extractor.frame_count(len(waveform)) == expected.shape[1]
    mel_power = extractor.compute_mel_power(waveform)
    np.testing.assert_allclose(mel_power.log(), np.log(expected.T), atol=5e-3)


def test_mfccs_and_deltas_equal_librosa(waveform):
    log_mel = make_extractor(normalize="global")(waveform).numpy().T
    cepstra = librosa.feature.mfcc(S=log_mel, n_mfcc=13)
    deltas = librosa.feature.delta(cepstra, width=5, mode="nearest")
    delta_deltas = librosa.feature.delta(deltas, width=5, mode="nearest")
    frames = make_extractor(kind="mfcc", deltas=2, normalize="global")(waveform)
    np.testing.assert_allclose(frames, np.vstack([cepstra, deltas, delta_deltas]).T, atol=1e-3)


@pytest.mark.parametrize("normalize", ["utterance", "global"])
@pytest.mark.parametrize(("highpass_hz", "edge_frames"), [(0, 2), (80, 4)])
def test_gain_and_added_silence_barely_change_features(
    waveform, normalize, highpass_hz, edge_frames
):
    extractor = make_extractor(normalize=normalize, highpass_hz=highpass_hz)
    expected = extractor(waveform)
    np.testing.assert_allclose(extractor(waveform / 100), expected, atol=5e-3)
    for noise_level in (0, 1e-4):
        silence = noise_level * np.random.default_rng(0).standard_normal(500 * 160, np.float32)
        after_silence = extractor(np.concatenate([silence, waveform]))[500:]
        np.testing.assert_allclose(after_silence[edge_frames:], expected[edge_frames:], atol=0.3)


def test_a_short_loud_noise_barely_moves_the_speech_level(utterances):
    speech = np.concatenate([read_audio(utterance.audio) for utterance in utterances[:3]]) / 10
    noise = 0.3 * np.random.default_rng(0).standard_normal(20 * 160, np.float32)
    extractor = make_extractor(normalize="global")
    after_noise = extractor(np.concatenate([noise, speech]))[20:]
    log_shift = (after_noise[5:] - extractor(speech)[5:]).median()
    shift_db = log_shift * 10 / np.log(10)
    assert abs(shift_db) < 3


@pytest.mark.parametrize("sample_count", [1, 159, 160, 401])
def test_short_and_silent_audio_gives_finite_frames(sample_count):
    frames = make_extractor(kind="mfcc", deltas=2)(np.zeros(sample_count, np.float32))
    assert frames.shape == (1 + sample_count // 160, 39)
    assert frames.isfinite().all()


def test_frame_times_are_where_the_energy_is():
    click = np.zeros(8000, np.float32)
    click[3200] = 1
    extractor = make_extractor()
    loudest_frame = extractor.compute_mel_power(click).sum(1).argmax()
    assert extractor.grid.centres(51)[loudest_frame] == 3200
    assert extractor.grid.stacked(3).centres(2).tolist() == [160, 640]


def test_vtlp_moves_a_tone_by_its_factor():
    extractor = make_extractor(num_mels=80)
    seconds = np.arange(8000) / 16000

    def find_loudest_bin(hertz, warp=1.0):
        tone = np.sin(2 * np.pi * hertz * seconds)
        return extractor.compute_mel_power(tone, warp).sum(0).argmax()

    assert find_loudest_bin(2000, warp=1.15) == find_loudest_bin(2300) != find_loudest_bin(2000)


def test_only_a_limited_number_of_warped_filters_stay_in_memory(monkeypatch):
    monkeypatch.setattr(filterbank, "_MAX_CACHED_WARPS", 2)
    extractor = make_extractor()
    matrix = extractor.get_mel_matrix(0.9)
    assert extractor.get_mel_matrix(0.9) is matrix
    extractor.get_mel_matrix(1.0)
    extractor.get_mel_matrix(1.1)
    assert extractor.get_mel_matrix(0.9) is not matrix
    assert torch.equal(extractor.get_mel_matrix(0.9), matrix)


def test_a_dc_offset_barely_changes_features(waveform):
    extractor = make_extractor()
    torch.testing.assert_close(extractor(waveform + 0.3), extractor(waveform), atol=0.1, rtol=0)
