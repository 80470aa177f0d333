"""Recognizer's methods for one recording: their results, their arguments, and several threads."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import layouts
import numpy as np
import pytest
import soundfile
import soxr
import torch
from conftest import TIMIT, fold, to_ipa

from speech import Recognizer, SpeechError
from speech.audio.reading import read_audio
from speech.evaluation.scoring import score
from speech.model.model import Model

RATE = 16000


def list_labels(segments):
    return [segment.phone for segment in segments]


def assert_covers(segments, duration):
    """Check that the segments follow one another from the start to the end of the recording."""
    starts = [segment.start for segment in segments]
    ends = [segment.end for segment in segments]
    assert starts[0] == 0
    assert starts[1:] == ends[:-1]
    assert ends[-1] == pytest.approx(duration, abs=1e-4)
    assert all(segment.start < segment.end for segment in segments)
    assert all(0 <= segment.confidence <= 1 for segment in segments)


@pytest.fixture
def samples(test_split):
    return read_audio(test_split[0].audio)


# ---- Transcripts and posteriorgrams ----


def test_transcribe_gives_the_phones_of_evaluate(speech, trained_run, test_split):
    speech("evaluate", f"checkpoint={trained_run}", "hydra.run.dir=.", "report=false")
    evaluated = [line.split()[:-1] for line in Path("hyp.trn").read_text().splitlines()]

    recordings = [utterance.audio for utterance in test_split]
    output = speech("transcribe", trained_run, *recordings, "--phones", "39", "--format", "json")
    results = [json.loads(line) for line in output.out.splitlines()]
    assert [[phone["phone"] for phone in result["phones"]] for result in results] == evaluated


def test_phones_can_be_written_in_ipa_or_folded(recognizer, samples):
    model_phones = list_labels(recognizer.transcribe(samples, RATE))
    in_ipa = recognizer.transcribe(samples, RATE, phones="ipa")
    assert list_labels(in_ipa) == [to_ipa(phone) for phone in model_phones]
    folded = recognizer.transcribe(samples, RATE, phones=39)
    assert list_labels(folded) == [fold(phone, 39) for phone in model_phones if phone != "q"]
    assert_covers(folded, len(samples) / RATE)


HARMLESS_CHANGES = {
    "quiet float64": lambda samples: samples.astype(np.float64) / 10,
    "int16": lambda samples: (samples * 32768).astype(np.int16),
    "int64": lambda samples: (samples * 32768).astype(np.int64),
    "an inverted channel": lambda samples: np.stack([samples, -samples]),
    "a tensor": lambda samples: torch.from_numpy(np.stack([samples, samples])),
    "channels last": lambda samples: np.stack([samples, 0 * samples], axis=1),
    "leading silence": lambda samples: np.concatenate([np.zeros(5 * RATE, np.float32), samples]),
}


@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_level_layout_and_leading_silence_change_nothing(recognizer, samples, change):
    expected = recognizer.transcribe(samples, RATE)
    changed_samples = HARMLESS_CHANGES[change](samples)
    actual = recognizer.transcribe(changed_samples, RATE)
    assert list_labels(actual) == list_labels(expected)
    added_seconds = (max(changed_samples.shape) - len(samples)) / RATE
    expected_ends = [segment.end + added_seconds for segment in expected]
    assert [segment.end for segment in actual] == pytest.approx(expected_ends, abs=1e-3)


@pytest.mark.slow
def test_a_long_stereo_file_does_not_drift(recognizer, test_split):
    utterances = test_split[:8] * 6
    samples = np.concatenate([read_audio(utterance.audio) for utterance in utterances])
    resampled = soxr.resample(samples, RATE, 44100)
    soundfile.write("long.flac", np.stack([resampled, resampled], axis=1), 44100, "PCM_24")
    duration = len(resampled) / 44100
    assert duration > 60

    segments = recognizer.transcribe("long.flac")
    assert_covers(segments, duration)
    reference = [phone for utterance in utterances for phone in utterance.phones]
    result = score(reference, list_labels(segments), "merged_silence", TIMIT)
    assert result.errors < 0.4 * len(result.reference)

    last_utterance = utterances[-1]
    true_starts = duration - (last_utterance.sample_count - last_utterance.starts[1:]) / RATE
    distances = np.abs(true_starts[:, None] - [segment.start for segment in segments])
    assert np.median(distances.min(axis=1)) < 0.008

    frame_count = 1 + len(samples) // 160
    times = recognizer.posteriorgram("long.flac").times
    np.testing.assert_allclose(times, np.arange(frame_count) / 100)


@pytest.mark.parametrize("sample_count", [1, 100, 161, 20 * RATE])
@pytest.mark.parametrize("level", [0, 1e-4])
def test_silence_of_any_length_is_silence(recognizer, sample_count, level):
    noise = level * np.random.default_rng(0).standard_normal(sample_count)
    segments = recognizer.transcribe(noise, RATE)
    assert list_labels(segments) == ["h#"]
    assert_covers(segments, sample_count / RATE)


@pytest.mark.parametrize("sample_count", [2, 160, 321, 800])
def test_very_short_speech_is_covered(recognizer, samples, sample_count):
    excerpt = samples[6000 : 6000 + sample_count]
    assert_covers(recognizer.transcribe(excerpt, RATE), sample_count / RATE)


def test_a_posteriorgram_follows_the_true_phones(recognizer, test_split):
    utterance = test_split[0]
    probabilities, phones, times = recognizer.posteriorgram(utterance.audio)
    true_indices = utterance.starts.searchsorted(times * RATE, "right") - 1
    true_phones = np.array(utterance.phones)[true_indices]
    likeliest_phones = np.array(phones)[probabilities.argmax(axis=1)]
    assert (likeliest_phones == true_phones).mean() > 0.6
    assert phones == recognizer.symbols()


def test_ppg_applies_the_temperature_and_the_hop(speech, trained_run, recognizer, test_split):
    audio = test_split[0].audio
    probabilities, phones, times = recognizer.posteriorgram(audio)
    square_roots = np.sqrt(probabilities[::2])
    expected = square_roots / square_roots.sum(axis=1, keepdims=True)

    speech("ppg", trained_run, audio, "--out", "out", "--temperature", 2, "--hop", 0.02)
    with np.load(f"out/{audio.stem}.npz") as saved:
        np.testing.assert_allclose(saved["probabilities"], expected, atol=1e-5)
        np.testing.assert_allclose(saved["times"], times[::2])
        assert saved["phones"].tolist() == phones


def test_a_folded_and_sharpened_posteriorgram_sums_to_one(recognizer, test_split):
    folded = recognizer.posteriorgram(test_split[0].audio, phones=39, temperature=0.01)
    assert folded.probabilities.shape[1] == 39
    np.testing.assert_allclose(folded.probabilities.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("method", ["align", "score"])
def test_a_bad_fit_is_among_the_warnings(recognizer, samples, method, caplog):
    result = getattr(recognizer, method)(samples, "she", RATE, dictionary={"she": "SH IY1"})
    assert result.fits_badly
    (warning,) = result.warnings
    assert "fits it badly" in warning
    assert warning in caplog.text


def test_a_result_carries_its_warnings(recognizer, samples):
    soundfile.write("a.wav", soxr.resample(samples, RATE, 8000), 8000)
    segments = recognizer.transcribe("a.wav")
    for result in (segments, recognizer.posteriorgram("a.wav"), recognizer.align("a.wav", "she")):
        (warning,) = [text for text in result.warnings if "fits it badly" not in text]
        assert "lacks the band" in warning
    segments.save("a.json")
    assert json.loads(Path("a.json").read_bytes())["warnings"] == segments.warnings


# ---- Arguments ----


def test_audio_may_be_bytes_or_an_open_file(recognizer, test_split):
    path = test_split[0].audio
    content = path.read_bytes()
    expected = recognizer.transcribe(path)
    with path.open("rb") as file:
        for audio in (content, io.BytesIO(content), file):
            assert recognizer.transcribe(audio) == expected
    with pytest.raises(SpeechError, match="The recording: truncated"):
        recognizer.transcribe(content[:-500])


def test_phone_labels_may_be_a_string_or_any_iterable(recognizer, test_split):
    audio = test_split[0].audio
    labels = list(test_split[0].phones)
    expected = recognizer.align_phones(audio, " ".join(labels))
    assert list_labels(expected.phones) == labels
    for iterable in (labels, iter(labels), np.array(labels)):
        assert recognizer.align_phones(audio, iterable) == expected


def test_one_plugin_needs_no_list(trained_run):
    Path("plugin.py").write_text("open('imported', 'w').close()")
    Recognizer.load(trained_run, "cpu", plugins="plugin.py")
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(9),), "needs its rate"),
        ((np.ones(9), 16), "16 Hz is outside"),
        ((np.ones(9), "16000"), "`sample_rate` takes a number, not a value of type str"),
        ((np.zeros(0), RATE), "empty"),
        ((np.full(9, np.inf), RATE), "non-finite"),
        ((np.ones((2, 2, 9)), RATE), "real numbers"),
        ((".",), "a folder"),
        (((RATE, np.ones(9)),), "in that order"),
    ],
)
def test_bad_audio_is_explained(recognizer, arguments, message):
    with pytest.raises(SpeechError, match=message):
        recognizer.transcribe(*arguments)


@pytest.mark.parametrize("transcript", [None, b"she", Path("a.txt"), ["she", "had"], RATE])
@pytest.mark.parametrize(("method", "argument"), [("align", "text"), ("score", "prompt")])
def test_a_transcript_must_be_a_string(recognizer, test_split, method, argument, transcript):
    with pytest.raises(SpeechError, match=f"`{argument}` takes the words as one string"):
        getattr(recognizer, method)(test_split[0].audio, transcript)


@pytest.mark.parametrize("labels", [None, b"sh iy", Path("a.phn"), ["sh", 3]])
def test_phone_labels_must_be_strings(recognizer, test_split, labels):
    with pytest.raises(SpeechError, match="`phones` takes phone labels"):
        recognizer.align_phones(test_split[0].audio, labels)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("load", {"checkpoint": None}, "`checkpoint` takes a path, .* not None"),
        ("load", {"checkpoint": "english", "plugins": [json]}, "`plugins` takes a path"),
        ("recordings", {"folder": ["a", "b"]}, "`folder` takes a path, .* of type list"),
        ("lexicon", {"dictionary": io.StringIO()}, "`dictionary` takes a path"),
        ("posteriorgram", {"audio": "a.wav", "temperature": None}, "`temperature` takes a number"),
        ("posteriorgram", {"audio": "a.wav", "hop": "0.02"}, "`hop` takes a number"),
        ("stream", {"sample_rate": None}, "`sample_rate` takes a number"),
        ("stream", {"lookahead": "0.2"}, "`lookahead` takes a number"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(recognizer, method, arguments, message):
    with pytest.raises(SpeechError, match=message):
        getattr(recognizer, method)(**arguments)


# ---- Threads ----


@pytest.mark.slow
@pytest.mark.parametrize("shares_lexicon", [False, True])
def test_several_threads_get_exactly_the_results_of_one(english2, test_split, shares_lexicon):
    def list_calls():
        dictionary = english2.lexicon() if shares_lexicon else None
        calls = []
        oov_words = ["blorf", "zandle", "quib", "snarp"]
        for utterance, oov_word in zip(test_split, oov_words, strict=False):
            text = f"{layouts.text_of(utterance)} {oov_word} $4.99"
            calls += [
                partial(english2.align, utterance.audio, text, dictionary=dictionary, stress=True),
                partial(english2.score, utterance.audio, text, dictionary=dictionary),
                partial(english2.transcribe, utterance.audio),
            ]
        return calls

    # The threads run first, so that they also share the filling of any caches.
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(call) for call in list_calls() * 2]
    expected = [call() for call in list_calls()] * 2
    # repr also shows the fields that == leaves out, such as a phone's stress.
    assert [repr(future.result()) for future in futures] == [repr(result) for result in expected]


@pytest.mark.parametrize("window_count", [2, 3])
def test_windows_that_are_computed_in_parallel_give_the_same_result(
    english2, test_split, monkeypatch, window_count
):
    speech = np.concatenate([utterance.read() for utterance in test_split])
    samples = np.resize(speech, 15 * window_count * RATE)
    expected = english2.posteriorgram(samples, RATE).probabilities

    monkeypatch.setattr(Model, "parallel_windows", 2)
    probabilities = english2.posteriorgram(samples, RATE).probabilities
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
