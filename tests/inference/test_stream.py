"""Live recognition, with `Recognizer.stream` and with `speech listen`."""

import io
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from rapidfuzz.distance import Levenshtein

from benchmarks.live import measure_per, recognise_live
from speech import SpeechError
from speech.audio import SAMPLE_RATE


@pytest.fixture(scope="module")
def two_utterances(test_split):
    """The samples of two utterances, with 1.5 s of digital silence between them."""
    pause = np.zeros(24_000, np.float32)
    return np.concatenate([test_split[0].read(), pause, test_split[1].read()])


def run_stream(recognizer, samples, cuts=(), **options):
    """Feed `samples` to a new stream, divided at the indices `cuts`, and return all its phones."""
    stream = recognizer.stream(**options)
    phones = []
    for piece in np.split(samples, cuts):
        phones += stream.feed(piece)
    return phones + stream.finish()


@pytest.mark.parametrize("sample_rate", [16000, 44100])
def test_the_phones_cover_the_audio_however_it_is_divided(recognizer, two_utterances, sample_rate):
    samples = soxr.resample(two_utterances, SAMPLE_RATE, sample_rate)
    phones = run_stream(recognizer, samples, sample_rate=sample_rate)

    random_cuts = np.random.default_rng(0).integers(len(samples), size=200)
    cuts = np.sort([0, 1, 1, *random_cuts])  # Some pieces are empty, and one has a single sample.
    assert run_stream(recognizer, samples, cuts, sample_rate=sample_rate) == phones

    assert phones[0].start == 0
    assert phones[-1].end == len(samples) / sample_rate
    for phone, next_phone in itertools.pairwise(phones):
        assert phone.start < phone.end == next_phone.start

    live_labels = [phone.phone for phone in phones]
    file_labels = [phone.phone for phone in recognizer.transcribe(two_utterances, SAMPLE_RATE)]
    assert Levenshtein.normalized_distance(live_labels, file_labels) < 0.35


@pytest.mark.parametrize("lookahead", [0, 0.24, 1])
def test_a_phone_is_final_within_a_step_of_the_lookahead(recognizer, two_utterances, lookahead):
    step_seconds = 0.15
    _, longest_delay = recognise_live(recognizer, two_utterances, lookahead)
    assert lookahead <= longest_delay <= lookahead + step_seconds + 1e-9


def test_long_room_noise_is_one_silence_and_is_not_kept_in_memory(recognizer):
    stream = recognizer.stream()
    room_noise = 1e-4 * np.random.default_rng(0).standard_normal(30 * SAMPLE_RATE)

    assert not stream.feed(room_noise)

    buffers = [value for value in vars(stream).values() if isinstance(value, np.ndarray)]
    assert sum(len(buffer) for buffer in buffers) < 6 * SAMPLE_RATE
    assert [(phone.phone, phone.end) for phone in stream.finish()] == [("h#", 30)]
    assert stream.finish() == []


def test_a_stream_without_samples_has_no_phones(recognizer):
    assert recognizer.stream().finish() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lookahead": 300}, "in seconds, from 0 to 10"), ({"sample_rate": 16}, "16 Hz")],
)
def test_a_wrong_option_is_explained(recognizer, options, message):
    with pytest.raises(SpeechError, match=message):
        recognizer.stream(**options)


def test_wrong_samples_are_explained(recognizer):
    stream = recognizer.stream()
    with pytest.raises(SpeechError, match="one channel"):
        stream.feed(np.zeros((100, 2)))
    with pytest.raises(SpeechError, match="non-finite"):
        stream.feed([np.nan])
    stream.finish()
    with pytest.raises(SpeechError, match="has finished"):
        stream.feed([0.0])


@pytest.mark.slow
def test_listen_prints_each_phone_while_the_pipe_is_open(recognizer, trained_run, two_utterances):
    samples = (two_utterances * 32767).astype("<i2")
    pcm_bytes = samples.tobytes()
    first_write_size = 40_001  # An odd size divides a sample between two writes.
    command = [sys.executable, "-m", "speech", "listen", trained_run, "-", "--phones", "39"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(pcm_bytes[:first_write_size])
        process.stdin.flush()
        first_line = process.stdout.readline()
        process.stdin.write(pcm_bytes[first_write_size:])
        process.stdin.close()
        printed_phones = [json.loads(line) for line in (first_line, *process.stdout)]

    assert process.returncode == 0
    assert printed_phones[0].keys() == {"phone", "start", "end", "confidence"}
    expected = [(phone.phone, phone.end) for phone in run_stream(recognizer, samples, phones=39)]
    assert [(phone["phone"], phone["end"]) for phone in printed_phones] == expected


@pytest.mark.parametrize("rate_options", [[], ["--rate", "44100"], ["--rate", "16000"]])
def test_listen_obeys_a_wav_header(
    speech, recognizer, trained_run, two_utterances, monkeypatch, rate_options
):
    samples = soxr.resample(two_utterances, SAMPLE_RATE, 44_100)
    wav_file = io.BytesIO()
    soundfile.write(wav_file, np.stack([samples, samples], 1), 44_100, "FLOAT", format="WAV")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(wav_file.getvalue())))

    output = speech("listen", trained_run, "-", *rate_options)

    stream = recognizer.stream(44_100)
    expected = [phone.phone for phone in stream.feed(samples) + stream.finish()]
    printed_phones = [json.loads(line) for line in output.out.splitlines()]
    assert [phone["phone"] for phone in printed_phones] == expected
    assert printed_phones[-1]["end"] == pytest.approx(len(samples) / 44_100, abs=1e-3)
    warning = "--rate 16000 is ignored, because the WAV header says 44100 Hz"
    assert (warning in output.err) == ("16000" in rate_options)


@pytest.mark.slow
def test_live_speech_is_recognised_nearly_as_well_as_a_file(english2, sample_dev):
    from_files = [english2.transcribe(utterance.audio) for utterance in sample_dev]
    from_streams = [run_stream(english2, utterance.read()) for utterance in sample_dev]
    assert measure_per(sample_dev, from_streams) < measure_per(sample_dev, from_files) + 4
