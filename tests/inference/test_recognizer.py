import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from conftest import TIMIT, fold, to_ipa

from speech import SpeechError
from speech.audio.reading import read_audio
from speech.evaluation.scoring import score
from speech.inference.results import Alignment, Doubt, Segment, Word


def labels(segments):
    return [segment.phone for segment in segments]


def assert_covers(segments, duration):
    assert segments[0].start == 0 and segments[-1].end == pytest.approx(duration, abs=1e-4)
    assert [s.end for s in segments[:-1]] == [s.start for s in segments[1:]]
    assert all(s.start < s.end and 0 <= s.confidence <= 1 for s in segments)


@pytest.fixture
def wave(test_split):
    return read_audio(test_split[0].audio)


def test_transcribe_gives_the_phones_of_evaluate(speech, trained_run, test_split):
    speech("evaluate", f"checkpoint={trained_run}", "hydra.run.dir=.", "report=false")
    output = speech(
        "transcribe",
        trained_run,
        *(u.audio for u in test_split),
        "--phones",
        "39",
        "--format",
        "json",
    )
    heard = [[p["phone"] for p in json.loads(line)["phones"]] for line in output.out.splitlines()]
    assert heard == [line.split()[:-1] for line in Path("hyp.trn").read_text().splitlines()]


def test_symbols(recognizer, wave):
    own = labels(recognizer.transcribe(wave, 16000))
    assert labels(recognizer.transcribe(wave, 16000, phones="ipa")) == [to_ipa(p) for p in own]
    folded = recognizer.transcribe(wave, 16000, phones=39)
    assert labels(folded) == [fold(phone, 39) for phone in own if phone != "q"]
    assert_covers(folded, len(wave) / 16000)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x.astype(np.float64) / 10, 16000),
        lambda x: ((x * 32768).astype(np.int16), 16000),
        lambda x: ((x * 32768).astype(np.int64), 16000),
        lambda x: (np.stack([x, -x]), 16000),
        lambda x: (torch.from_numpy(np.stack([x, x])), 16000),
        lambda x: (np.stack([x, 0 * x], axis=1), 16000),
        lambda x: (np.concatenate([np.zeros(80_000, np.float32), x]), 16000),
    ],
)
def test_level_layout_and_leading_silence_change_nothing(recognizer, wave, change):
    expected, (changed, rate) = recognizer.transcribe(wave, 16000), change(wave)
    found, shift = recognizer.transcribe(changed, rate), (max(changed.shape) - len(wave)) / 16000
    assert labels(found) == labels(expected)
    assert [s.end - shift for s in found] == pytest.approx([s.end for s in expected], abs=1e-3)


@pytest.mark.slow
def test_a_long_stereo_file_does_not_drift(recognizer, test_split):
    speaker = test_split[:8] * 6
    waves = [read_audio(utterance.audio) for utterance in speaker]
    long = soxr.resample(np.concatenate(waves), 16000, 44100)
    soundfile.write("long.flac", np.stack([long, long], axis=1), 44100, "PCM_24")
    segments = recognizer.transcribe("long.flac")
    assert len(long) / 44100 > 60
    assert_covers(segments, len(long) / 44100)
    result = score(
        [p for u in speaker for p in u.phones], labels(segments), "merged_silence", TIMIT
    )
    assert result.errors < 0.4 * len(result.reference)
    true = (len(long) / 44100) - (speaker[-1].sample_count - speaker[-1].starts[1:]) / 16000
    misses = np.abs(true[:, None] - [segment.start for segment in segments]).min(1)
    assert np.median(misses) < 0.008
    times = recognizer.posteriorgram("long.flac").times
    np.testing.assert_allclose(times, np.arange(1 + sum(map(len, waves)) // 160) / 100)


@pytest.mark.parametrize("samples", [1, 100, 161, 16000 * 20])
@pytest.mark.parametrize("level", [0, 1e-4])
def test_silence_of_any_length_is_silence(recognizer, samples, level):
    segments = recognizer.transcribe(
        level * np.random.default_rng(0).standard_normal(samples), 16000
    )
    assert labels(segments) == ["h#"]
    assert_covers(segments, samples / 16000)


@pytest.mark.parametrize("samples", [2, 160, 321, 800])
def test_very_short_speech(recognizer, wave, samples):
    assert_covers(recognizer.transcribe(wave[6000:][:samples], 16000), samples / 16000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(9),), "needs its rate"),
        ((np.ones(9), 16), "16 Hz is outside"),
        ((np.zeros(0), 16000), "empty"),
        ((np.full(9, np.inf), 16000), "non-finite"),
        ((np.ones((2, 2, 9)), 16000), "real numbers"),
        ((".",), "a folder"),
        (((16000, np.ones(9)),), "in that order"),
    ],
)
def test_bad_input_is_explained(recognizer, arguments, message):
    with pytest.raises(SpeechError, match=message):
        recognizer.transcribe(*arguments)


def test_posteriorgrams(speech, trained_run, recognizer, test_split):
    audio = test_split[0].audio
    probabilities, phones, times = recognizer.posteriorgram(audio)
    true = np.array(test_split[0].phones)[
        test_split[0].starts.searchsorted(times * 16000, "right") - 1
    ]
    assert (np.array(phones)[probabilities.argmax(1)] == true).mean() > 0.6
    speech("ppg", trained_run, audio, "--out", "out", "--temperature", 2, "--hop", 0.02)
    with np.load(f"out/{audio.stem}.npz") as saved:
        roots = np.sqrt(probabilities[::2])
        np.testing.assert_allclose(
            saved["probabilities"], roots / roots.sum(1, keepdims=True), atol=1e-5
        )
        np.testing.assert_allclose(saved["times"], times[::2])
        assert saved["phones"].tolist() == phones
    folded = recognizer.posteriorgram(audio, phones=39, temperature=0.01).probabilities
    np.testing.assert_allclose(folded @ np.ones(39), 1, atol=1e-5)


def test_formats_agree(speech, trained_run, recognizer, test_split):
    audio, segments = test_split[0].audio, recognizer.transcribe(test_split[0].audio)
    for name, times in {
        "text": lambda f: (float(f[0]), float(f[1]), f[2]),
        "ctm": lambda f: (float(f[2]), float(f[2]) + float(f[3]), f[4]),
        "phn": lambda f: (int(f[0]) / 16000, int(f[1]) / 16000, f[2]),
    }.items():
        lines = speech("transcribe", trained_run, audio, "--format", name).out.splitlines()
        for line, segment in zip(lines, segments, strict=True):
            expected = (segment.start, segment.end, segment.phone)
            assert times(line.split()) == pytest.approx(expected, abs=6e-4)


def test_praat_opens_the_textgrids(speech, trained_run, recognizer, test_split):
    if not shutil.which("praat") and not os.environ.get("CI"):
        pytest.skip("praat is not installed")

    def read_with_praat(path):
        script = f'Read from file: "{Path(path).resolve()}"\nList: "no", 4, "no", "no"\n'
        Path("list.praat").write_text(script)
        listing = subprocess.check_output(["praat", "--run", "list.praat"], encoding="utf-8")
        return [line.split("\t")[1] for line in listing.splitlines()[1:]]

    audio = test_split[0].audio
    speech(
        "transcribe", trained_run, audio, "--format", "textgrid", "--phones", "ipa", "--out", "out"
    )
    assert read_with_praat(f"out/{audio.stem}.TextGrid") == labels(
        recognizer.transcribe(audio, phones="ipa")
    )
    words = [Word("gone", 0, 0, 0, 0, "gone"), Word("", 0.5, 1, 1, 1, 'say "é"')]
    doubts = [Doubt(0.1, 0.3, "one"), Doubt(0.2, 0.4, "two")]
    phones = [Segment("aa", 6.25e-5, 1, 1)]
    Alignment(words=words, phones=phones, duration=1.0, doubtful=doubts).save("odd.TextGrid")
    assert read_with_praat("odd.TextGrid") == ["aa", "one; two", 'say "é"']


def test_trees_are_mirrored_stems_kept_apart_and_bad_files_named(speech, trained_run, wave):
    for name in ("in/a.wav", "in/a.flac", "in/deep/a.wav", "other/A.wav", "in/v1.2.wav"):
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(name, wave, 16000)
    Path("in/bad.m4a").write_text("nonsense")
    Path("in/cut.wav").write_bytes(Path("in/a.wav").read_bytes()[:-100])
    Path("none").mkdir()
    inputs = ["in", "other/A.wav", "in/a.wav", "gone.wav", "none"]
    error = speech("transcribe", trained_run, *inputs, "--out", "out", fails=True).err
    written = sorted(path.as_posix()[4:] for path in Path("out").rglob("*.txt"))
    assert written == ["A-other.txt", "a.flac.txt", "a.txt", "deep/a.txt", "v1.2.txt"]
    for problem in (
        "bad.m4a: not audio",
        "cut.wav: truncated",
        "gone.wav: no such",
        "none: this folder",
    ):
        assert problem in error


def test_inputs_and_corpora_are_never_written_over(speech, trained_run, wave, corpus_copy):
    soundfile.write("a.wav", wave, 16000)
    Path("a.txt").write_text("my transcript")
    assert (
        "would overwrite"
        in speech("transcribe", trained_run, "a.wav", "--out", ".", fails=True).err
    )
    assert Path("a.txt").read_text() == "my transcript"
    Path("other").mkdir()
    soundfile.write("other/a.flac", wave, 16000)
    assert (
        "would overwrite"
        in speech("transcribe", trained_run, "other", "--out", ".", fails=True).err
    )
    speaker = corpus_copy / "TRAIN/DR1/MAAX9"
    assert (
        "never written"
        in speech("transcribe", trained_run, "a.wav", "--out", speaker, fails=True).err
    )
    inside = speech(
        "transcribe", trained_run, corpus_copy / "TEST", "--out", corpus_copy / "new", fails=True
    )
    assert "never written to" in inside.err


def test_a_wav_streamed_with_no_size_is_read_whole(wave):
    soundfile.write("a.wav", wave, 16000)
    data = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:])
    np.testing.assert_array_equal(read_audio(Path("a.wav")), wave)


def test_every_real_recording_gives_a_result(speech, trained_run, recognizer, real_data):
    folder = real_data / "recordings"
    speech("transcribe", trained_run, folder, "--format", "textgrid", "--out", "out")
    assert len(list(Path("out").rglob("*.TextGrid"))) == len(recognizer.recordings(folder)) > 30
    original = read_audio(folder / "praatio/bobby_16bit_16khz.wav")
    for path in (folder / "derived").iterdir():
        np.testing.assert_allclose(read_audio(path), original, atol=0.02)


@pytest.mark.parametrize(
    ("container", "coding"),
    [(name, "PCM_16") for name in ("AIFF", "AU", "W64", "RF64", "VOC", "FLAC")]
    + [("OGG", "VORBIS"), ("OGG", "OPUS")],
)
def test_other_containers_cut_short_are_noticed(wave, container, coding):
    path, wave = Path("audio"), np.tile(wave, 4)
    soundfile.write(path, wave, 16000, coding, format=container)
    assert len(read_audio(path)) == len(wave)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(SpeechError, match="truncated"):
        read_audio(path)


@pytest.mark.parametrize(("container", "outer", "inner"), [("RF64", 20, 28), ("W64", 16, 96)])
def test_a_64_bit_container_is_judged_by_its_data_size(wave, container, outer, inner):
    def with_size(position, size):
        soundfile.write("audio", wave, 16000, "PCM_16", format=container)
        with Path("audio").open("r+b") as file:
            file.seek(position)
            file.write(size.to_bytes(8, "little"))
        return Path("audio")

    np.testing.assert_array_equal(read_audio(with_size(outer, 2 * len(wave) + 999)), wave)
    with pytest.raises(SpeechError, match=f"truncated: it holds {2 * len(wave):,} of 3,221,"):
        read_audio(with_size(inner, 3 << 30))
    if container == "RF64":  # as ffmpeg writes it to a pipe
        np.testing.assert_array_equal(read_audio(with_size(inner, 0)), wave)


def test_an_ogg_stream_with_a_tag_or_no_end_mark_is_read(wave):
    soundfile.write("a.ogg", np.tile(wave, 4), 16000, "OPUS")
    whole, data = read_audio(Path("a.ogg")), Path("a.ogg").read_bytes()
    Path("a.ogg").write_bytes(data + b"TAG".ljust(128))
    np.testing.assert_array_equal(read_audio(Path("a.ogg")), whole)
    Path("a.ogg").write_bytes(data[: data.rindex(b"OggS")])
    np.testing.assert_array_equal(read_audio(Path("a.ogg"))[:16000], whole[:16000])
