import dataclasses

import librosa
import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from speech.audio.highpass import high_pass, sections
from speech.audio.reading import read_audio
from speech.data.augmentation import CLEAN, Variant, variants_of
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.errors import CorpusError
from speech.features.build import build_extractor
from speech.features.cmvn import CMVN
from speech.features.extractor import stack_frames
from speech.features.settings import FeatureSettings


def extractor(**settings):
    return build_extractor(FeatureSettings(**settings), torch.device("cpu"))


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).split("train")


@pytest.fixture(scope="module")
def wave(utterances):
    return read_audio(utterances[0].audio)


@pytest.mark.parametrize(
    ("window_ms", "hop_ms", "mels", "preemphasis"),
    [(25, 10, 40, 0), (20, 5, 64, 0.97), (40, 12.5, 80, 0)],
)
def test_mel_power_equals_librosa(wave, window_ms, hop_ms, mels, preemphasis):
    ours = extractor(window_ms=window_ms, hop_ms=hop_ms, num_mels=mels, preemphasis=preemphasis)
    expected = librosa.feature.melspectrogram(
        y=lfilter([1, -preemphasis], [1], wave),
        sr=16000,
        n_fft=512 if window_ms < 32 else 1024,
        win_length=16 * window_ms,
        hop_length=int(16 * hop_ms),
        n_mels=mels,
    )
    assert ours.frame_count(len(wave)) == expected.shape[1]
    np.testing.assert_allclose(ours.mel_power(wave).log(), np.log(expected.T), atol=5e-3)


def test_cepstra_and_deltas_equal_librosa(wave):
    log_mel = extractor(normalize="global")(wave).numpy().T
    cepstra = librosa.feature.mfcc(S=log_mel, n_mfcc=13)
    first = librosa.feature.delta(cepstra, width=5, mode="nearest")
    expected = np.vstack([cepstra, first, librosa.feature.delta(first, width=5, mode="nearest")])
    np.testing.assert_allclose(
        extractor(kind="mfcc", deltas=2, normalize="global")(wave), expected.T, atol=1e-3
    )


@pytest.mark.parametrize("normalize", ["utterance", "global"])
@pytest.mark.parametrize(("highpass_hz", "settled"), [(0, 2), (80, 4)])
def test_gain_and_added_silence_barely_change_features(wave, normalize, highpass_hz, settled):
    extract = extractor(normalize=normalize, highpass_hz=highpass_hz)
    clean = extract(wave)
    np.testing.assert_allclose(extract(wave / 100), clean, atol=5e-3)
    for level in (0, 1e-4):
        silence = level * np.random.default_rng(0).standard_normal(80_000, np.float32)
        padded = extract(np.concatenate([silence, wave]))[500:]
        np.testing.assert_allclose(padded[settled:], clean[settled:], atol=0.3)


@pytest.mark.parametrize("samples", [1, 159, 160, 401])
def test_short_and_silent_audio_gives_finite_frames(samples):
    frames = extractor(kind="mfcc", deltas=2)(np.zeros(samples, np.float32))
    assert frames.shape == (1 + samples // 160, 39) and frames.isfinite().all()


def test_frame_times_are_where_the_energy_is():
    click, extract = np.zeros(8000, np.float32), extractor()
    click[3200] = 1
    assert extract.grid.centres(51)[extract.mel_power(click).sum(1).argmax()] == 3200
    assert extract.grid.stacked(3).centres(2).tolist() == [160, 640]


def test_a_warp_moves_a_tone_by_its_factor():
    extract, time = extractor(num_mels=80), np.arange(8000) / 16000

    def peak(hertz, warp=1.0):
        return extract.mel_power(np.sin(2 * np.pi * hertz * time), warp).sum(0).argmax()

    assert peak(2000, 1.15) == peak(2300) != peak(2000)


def test_statistics_and_stacking():
    parts = [np.random.default_rng(n).normal(3, 2, (n, 2)).astype(np.float32) for n in (5, 50)]
    standard = CMVN.measure(parts).apply(np.concatenate(parts))
    np.testing.assert_allclose([standard.mean(0), standard.std(0)], [[0, 0], [1, 1]], atol=1e-5)
    assert stack_frames(np.arange(3)[:, None], 2).tolist() == [[0, 1], [2, 2]]


def test_the_cache_is_keyed_by_audio_variant_and_settings(utterances, tmp_path):
    cache, one, other = FeatureCache(tmp_path, extractor()), *utterances[:2]
    for utterance, variant in (
        (one, CLEAN),
        (other, CLEAN),
        (one, Variant(0.9)),
        (one, Variant(warp=1.1)),
    ):
        expected = cache.extractor(variant.apply(read_audio(utterance.audio)), variant.warp)
        for _ in range(2):
            np.testing.assert_array_equal(cache.get(utterance, variant), expected)
    assert len(list(cache.folder.glob("*.f32"))) == 4
    assert FeatureCache(tmp_path, extractor(preemphasis=0.5)).folder != cache.folder
    assert (
        FeatureCache(tmp_path, extractor(stack=2, encoder="a", num_ceps=5)).folder == cache.folder
    )


def test_threads_fill_the_cache_with_the_same_features(utterances, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    cache, augment = FeatureCache(tmp_path, extractor()), AugmentSettings(1, 0.1, 0.1, 1.0)
    cache.fill(utterances, augment)
    assert len(list(cache.folder.glob("*.f32"))) == 2 * len(utterances)
    for utterance, variant in ((u, v) for u in utterances for v in variants_of(u.digest, augment)):
        expected = extractor()(variant.apply(read_audio(utterance.audio)), variant.warp)
        np.testing.assert_array_equal(cache.get(utterance, variant), expected)


def test_a_fault_while_filling_the_cache_is_reported(utterances, tmp_path):
    swapped = dataclasses.replace(utterances[0], audio=utterances[1].audio)
    with pytest.raises(CorpusError, match="changed while in use"):
        FeatureCache(tmp_path, extractor()).fill([*utterances[2:], swapped])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda own, other: b"",
        lambda own, other: own[:-4],
        lambda own, other: own[:99] + bytes([own[99] ^ 1]) + own[100:],
        lambda own, other: other,
    ],
)
def test_a_damaged_cache_entry_is_rebuilt(utterances, tmp_path, spoil):
    cache = FeatureCache(tmp_path, extractor())
    expected = [cache.get(utterance) for utterance in utterances[:2]]
    own, other = (next(cache.folder.glob(f"{u.digest}*")) for u in utterances[:2])
    whole = own.read_bytes()
    own.write_bytes(spoil(whole, other.read_bytes()))
    np.testing.assert_array_equal(cache.get(utterances[0]), expected[0])
    assert own.read_bytes() == whole


def test_a_loud_bump_barely_moves_the_level(utterances):
    speech = np.concatenate([read_audio(u.audio) for u in utterances[:3]]) / 10
    bump = 0.3 * np.random.default_rng(0).standard_normal(3200, np.float32)
    extract = extractor(normalize="global")
    shift = (extract(np.concatenate([bump, speech]))[25:] - extract(speech)[5:]).median()
    assert abs(shift) * 10 / np.log(10) < 3


def test_the_high_pass_is_scipys_and_takes_out_offset_and_hum(wave):
    from scipy import signal

    wave, rows = wave - wave[:1600].mean(), sections(80.0)
    np.testing.assert_allclose(high_pass(wave, 80.0), signal.sosfilt(rows, wave), atol=1e-6)
    gains = np.abs(signal.sosfreqz(rows, [0, 20, 50, 60, 200, 1000], fs=16000)[1])
    assert (gains[:4] < 0.02).all() and gains[4:] == pytest.approx(1, abs=0.15)
    torch.testing.assert_close(extractor()(wave + 0.3), extractor()(wave), atol=0.1, rtol=0)
