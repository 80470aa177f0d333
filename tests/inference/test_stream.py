import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import soxr
from rapidfuzz.distance import Levenshtein

from benchmarks.live import error_rate, live
from speech import SpeechError


@pytest.fixture(scope="module")
def sound(test_split):
    return np.concatenate(
        [test_split[0].read(), np.zeros(24_000, np.float32), test_split[1].read()]
    )


def streamed(recognizer, samples, cuts=(), **options):
    stream = recognizer.stream(**options)
    return [own for part in np.split(samples, cuts) for own in stream.feed(part)] + stream.finish()


@pytest.mark.parametrize("rate", [16000, 44100])
def test_the_result_covers_the_sound_however_it_was_cut(recognizer, sound, rate):
    samples, rng = soxr.resample(sound, 16000, rate), np.random.default_rng(0)
    whole = streamed(recognizer, samples, sample_rate=rate)
    cuts = np.sort([0, 1, 1, *rng.integers(len(samples), size=200)])
    assert streamed(recognizer, samples, cuts, sample_rate=rate) == whole
    assert (whole[0].start, whole[-1].end) == (0, len(samples) / rate)
    assert all(a.start < a.end == b.start for a, b in itertools.pairwise(whole))
    labels = [[s.phone for s in own] for own in (whole, recognizer.transcribe(sound, 16000))]
    assert Levenshtein.normalized_distance(*labels) < 0.35


@pytest.mark.parametrize("lookahead", [0, 0.24, 1])
def test_a_phone_is_final_within_a_step_of_the_lookahead(recognizer, sound, lookahead):
    assert lookahead <= live(recognizer, sound, lookahead)[1] <= lookahead + 0.15 + 1e-9


def test_it_keeps_only_the_last_seconds_and_hears_nothing_in_silence(recognizer):
    stream = recognizer.stream()
    hiss = 1e-4 * np.random.default_rng(0).standard_normal(30 * 16000)
    assert not stream.feed(hiss)
    arrays = [own for own in vars(stream).values() if isinstance(own, np.ndarray)]
    assert sum(map(len, arrays)) < 6 * 16000
    assert [(s.phone, s.end) for s in stream.finish()] == [("h#", 30)]
    assert stream.finish() == recognizer.stream().finish() == []


def test_misuse_is_explained(recognizer):
    stream = recognizer.stream()
    for call, message in [
        (lambda: recognizer.stream(lookahead=300), "in seconds, from 0 to 10"),
        (lambda: recognizer.stream(sample_rate=16), "16 Hz"),
        (lambda: stream.feed(np.zeros((100, 2))), "one channel"),
        (lambda: stream.feed([np.nan]), "non-finite"),
        (lambda: stream.finish() + stream.feed([0.0]), "has finished"),
    ]:
        with pytest.raises(SpeechError, match=message):
            call()


@pytest.mark.slow
def test_listen_prints_each_phone_while_the_pipe_is_open(recognizer, trained_run, sound):
    samples = (sound * 32767).astype("<i2")
    command = [sys.executable, "-m", "speech", "listen", trained_run, "-", "--phones", "39"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(samples.tobytes()[:40_001])
        process.stdin.flush()
        first = process.stdout.readline()
        process.stdin.write(samples.tobytes()[40_001:])
        process.stdin.close()
        lines = [json.loads(line) for line in (first, *process.stdout)]
    assert process.returncode == 0 and lines[0].keys() == {"phone", "start", "end", "confidence"}
    expected = streamed(recognizer, samples, phones=39)
    assert [(line["phone"], line["end"]) for line in lines] == [(s.phone, s.end) for s in expected]


@pytest.mark.slow
def test_real_speech_is_heard_nearly_as_well_as_from_a_file(english2, sample_dev):
    whole = [english2.transcribe(u.audio) for u in sample_dev]
    heard = [streamed(english2, u.read()) for u in sample_dev]
    assert error_rate(sample_dev, heard) < error_rate(sample_dev, whole) + 4
