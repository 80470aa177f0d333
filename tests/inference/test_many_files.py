"""Many files, and results that save themselves, from Python."""

import contextlib
import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import layouts
import numpy as np
import pytest
import soundfile
import soxr

from speech import SpeechError, export
from speech.files import short_digest


@pytest.fixture
def corpus(test_split):
    Path("in").mkdir()
    for number, utterance in enumerate(test_split[:4]):
        shutil.copy(utterance.audio, f"in/{number}.wav")
        Path(f"in/{number}.txt").write_text(layouts.text_of(utterance))
    return layouts.write_dictionary("words.dict", test_split)


def test_a_failed_file_is_a_result_too(recognizer, corpus):
    Path("in/1.wav").write_text("nonsense")
    results = list(recognizer.align_many(["in", "gone.wav"], dictionary=corpus))
    assert [file.audio.stem for file in results] == ["0", "1", "2", "3", "gone"]
    assert [bool(file.error) for file in results] == [False, True, False, False, True]
    alone = recognizer.align("in/2.wav", Path("in/2.txt").read_text(), dictionary=corpus)
    assert results[2].value == alone and "not audio" in results[1].error


def test_a_result_is_saved_as_the_command_writes_it(speech, trained_run, recognizer, corpus):
    found = recognizer.align("in/0.wav", Path("in/0.txt").read_text(), dictionary=corpus)
    for name, suffix in (("textgrid", "TextGrid"), ("json", "json"), ("ctm", "ctm")):
        options = "--dictionary", corpus, "--format", name, "--out", "out"
        speech("align", trained_run, "in/0.wav", *options)
        found.save(f"own/a.{suffix}")
        assert Path(f"own/a.{suffix}").read_bytes() == Path(f"out/0.{suffix}").read_bytes()
    with pytest.raises(SpeechError, match=r"a\.doc: names no format"):
        found.save("a.doc")


def test_audio_may_be_bytes_or_an_open_file(recognizer, test_split):
    content, expected = test_split[0].audio.read_bytes(), recognizer.transcribe(test_split[0].audio)
    with test_split[0].audio.open("rb") as file:
        for audio in (content, io.BytesIO(content), file):
            assert recognizer.transcribe(audio) == expected
    with pytest.raises(SpeechError, match="The recording: truncated"):
        recognizer.transcribe(content[:-500])


def test_a_result_carries_its_warnings(recognizer, test_split):
    soundfile.write("a.wav", soxr.resample(test_split[0].read(), 16000, 8000), 8000)
    phones = recognizer.transcribe("a.wav")
    for found in (phones, recognizer.posteriorgram("a.wav"), recognizer.align("a.wav", "she")):
        assert ["lacks the band" in warning for warning in found.warnings] == [True]
    phones.save("a.json")
    assert json.loads(Path("a.json").read_bytes())["warnings"] == phones.warnings


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def in_session(session):
    stats = Path("/proc").glob("[0-9]*/stat")
    found = []
    for stat in stats:
        with contextlib.suppress(OSError):
            state, _, _, own = stat.read_text().rpartition(")")[2].split()[:4]
            found += [stat] * (int(own) == session and state != "Z")
    return found


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs Linux")
def test_a_batch_that_is_killed_and_continued_ends_like_an_unbroken_one(
    speech, trained_run, corpus
):
    export(trained_run, "a.onnx")  # Its workers start quickly.
    for number in range(4, 80):
        shutil.copy(f"in/{number % 4}.wav", f"in/{number}.wav")
        Path(f"in/{number}.txt").write_text(
            f"{Path(f'in/{number % 4}.txt').read_text()} zz{chr(97 + number % 26)}x"
        )
    command = ["align", "a.onnx", "in", "--dictionary", str(corpus), "--out", "out"]
    speech(*command)
    Path("out").rename("whole")
    Path("tmp").mkdir()
    for stop in (signal.SIGKILL, signal.SIGINT):
        done = len(list(Path("out").glob("*.TextGrid"))) + 3
        arguments = [sys.executable, "-m", "speech", *command, "--skip-existing", "--jobs=2"]
        process = subprocess.Popen(
            arguments,
            start_new_session=True,
            env={**os.environ, "TMPDIR": "tmp"},
            # Tests that run in the background inherit a SIGINT that is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while len(list(Path("out").glob("*.TextGrid"))) < done and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        assert process.wait(60) != 0
        assert any(not in_session(process.pid) or time.sleep(0.05) for _ in range(600))
    Path("out", f".{short_digest('79.TextGrid')}.0.partial").touch()
    speech(*command, "--skip-existing")
    assert contents("out") == contents("whole") and not contents("tmp")


def test_a_result_knows_what_it_was_made_from(speech, trained_run, corpus):
    def align(audio, *options, fails=False):
        options = "--dictionary", corpus, "--out", "out", *options
        return speech("align", trained_run, audio, *options, fails=fails).err

    result, page = Path("out/0.TextGrid"), Path("out/0.html")
    align("in/0.wav")
    assert "Skipped 1" in align("in/0.wav", "--skip-existing")
    Path("other").mkdir()
    for suffix in ("wav", "txt"):
        shutil.copy(f"in/1.{suffix}", f"other/0.{suffix}")
    assert "made from another recording" in align("other/0.wav", "--skip-existing", fails=True)

    result.write_text("corrected")
    align("in/0.wav", "--skip-existing", "--report")
    assert page.exists() and result.read_text() == "corrected"
    Path("in/0.txt").write_text(Path("in/0.txt").read_text() + " [laughs]")
    assert "Move that away" in align("in/0.wav", "--skip-existing", fails=True)
    align("in/0.wav")
    Path("in/0.txt").write_text(Path("in/0.txt").read_text() + " afterwards")
    align("in/0.wav", "--skip-existing")
    assert "afterwards" in result.read_text() and "afterwards" in page.read_text()


def test_textgrids_beside_a_recording_are_told_apart(speech, trained_run, corpus, test_split):
    command = "align", trained_run, "in/0.wav", "--dictionary", corpus, "--out", "in"
    text, seconds = Path("in/0.txt").read_text(), test_split[0].sample_count / 16000
    Path("in/0.txt").unlink()
    layouts.write_grid("in/0.TextGrid", {"Ann": [(0, seconds, text)]}, seconds)
    assert "would overwrite" in speech(*command, "--skip-existing", fails=True).err
    Path("in/0.TextGrid").unlink()
    Path("in/0.srt").write_text(f"1\n00:00:00,000 --> 00:00:03,000\n{text}")
    speech(*command)
    assert "Skipped 1" in speech(*command, "--skip-existing").err
    Path("in/0.srt").write_text(Path("in/0.srt").read_text() + " afterwards")
    assert "0.srt is its transcript, and not 0.TextGrid" in speech(*command, "--skip-existing").err
    assert "afterwards" in Path("in/0.TextGrid").read_text()


def test_a_long_name_costs_one_file_and_a_full_disk_is_named(
    speech, trained_run, corpus, monkeypatch
):
    for suffix in ("wav", "txt"):
        shutil.copy(f"in/0.{suffix}", f"in/{'a' * 250}.{suffix}")
    command = "align", trained_run, "in", "b" * 300, "--dictionary", corpus
    error = speech(*command, "--out", "out", fails=True).err
    assert error.count("too long") == 2 and "Wrote 4 of 6" in error

    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill)
    error = speech(*command, "--out", "full", fails=True).err
    assert error.count("the disk is full") == 1 and "Error: full: the disk" in error
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", fill)
    error = speech(*command, "--out", "out", fails=True).err
    assert f"Error: {tempfile.gettempdir()}: the disk is full" in error


@pytest.fixture
def two_channels(test_split):
    """Bo is on the first channel, and Ann talks over him on the second."""
    waves = [np.concatenate([u.read() for u in own]) for own in (test_split[-3:], test_split[:3])]
    size = max(map(len, waves))
    soundfile.write("a.wav", np.column_stack([np.pad(w, (0, size - len(w))) for w in waves]), 16000)
    texts = (" ".join(map(layouts.text_of, own)) for own in (test_split[-3:], test_split[:3]))
    return [(0, len(wave) / 16000, text) for wave, text in zip(waves, texts, strict=True)]


def test_speakers_tiers_go_with_their_channels(recognizer, corpus, two_channels):
    bo, ann = two_channels
    later = [(bo[1] * 0.6, bo[1] * 0.6 + 0.06, "absolutely")]
    seconds = max(bo[1], ann[1])
    layouts.write_grid("a.TextGrid", {"Ann": [ann], "Bo": [bo]}, seconds)
    (both,) = recognizer.align_many("a.wav", dictionary=corpus)
    assert not both.warnings and list(both.value.speakers) == ["Ann", "Bo"]
    each = recognizer.align_many("a.wav", dictionary=corpus, channel="each")
    assert [file.value.speakers for file in each] == [
        {n: both.value.speakers[n]} for n in ("Bo", "Ann")
    ]

    layouts.write_grid(
        "a.TextGrid", {"Bo": [bo], "Cy": later, "Di": [(0, 1, "[cough]"), (1, 2, "...")]}, seconds
    )
    (found,) = (file.value for file in recognizer.align_many("a.wav", dictionary=corpus, channel=1))
    assert found.speakers["Bo"] == both.value.speakers["Bo"]
    assert "not spoken: absolutely" in str(found.doubtful)
    assert [non_speech.text for non_speech in found.ignored] == ["[cough]", "..."]


def test_an_interval_that_cannot_be_aligned_costs_only_itself(recognizer, corpus, test_split):
    text, seconds = Path("in/0.txt").read_text(), test_split[0].sample_count / 16000
    Path("in/0.txt").unlink()
    layouts.write_grid(
        "in/0.TextGrid", {"Ann": [(0, 0.01, "no " * 30), (0.01, seconds, text)]}, seconds
    )
    (found,) = (file.value for file in recognizer.align_many("in/0.wav", dictionary=corpus))
    assert [word.text for word in found.words if word.score] == text.split()
    assert len(found.words) == 30 + len(text.split()) and "cannot fit" in found.doubtful[0].reason


def test_a_kaldi_directory_keeps_its_channels_for_every_command(recognizer, corpus, two_channels):
    Path("data").mkdir()
    Path("data/wav.scp").write_text("".join(f"{n} sph2pipe -f wav -c {n} a.wav |\n" for n in "12"))
    alone = [recognizer.transcribe("a.wav", channel=number) for number in (1, 2)]
    assert [file.value.phones for file in recognizer.transcribe_many("data")] == alone
    assert [file.path.name for file in recognizer.posteriorgram_many("data", out="ppg")] == [
        "a-ch1.npz",
        "a-ch2.npz",
    ]
    Path("data/text").write_text(
        "".join(f"{n} {own[2]}\n" for n, own in enumerate(two_channels, 1))
    )
    files = list(recognizer.align_many("data", dictionary=corpus, channel="each"))
    assert [list(file.value.speakers) for file in files] == [["1"], ["2"]]
    assert not any(file.warnings for file in files)
