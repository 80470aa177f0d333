"""The output folder of a batch: the names of results, and what is skipped, replaced or kept."""

import csv
import errno
import os
import shutil
import tempfile
from pathlib import Path

import layouts
import pytest
from transcribed_folder import append_text, write_transcribed_folder


@pytest.fixture
def align(speech, trained_run, test_split):
    """Write the folder `in`. Return a function that runs `speech align` and returns its log."""
    dictionary = write_transcribed_folder(test_split)

    def run(*arguments, out="out", fails=False):
        options = ["--dictionary", dictionary, "--out", out]
        return speech("align", trained_run, *arguments, *options, fails=fails).err

    return run


@pytest.fixture
def transcribe(speech, trained_run):
    """Return a function that runs a `speech transcribe` that must fail, and returns its log."""

    def run(*audio, out):
        return speech("transcribe", trained_run, *audio, "--out", out, fails=True).err

    return run


def copy_recording(stem, new_stem):
    """Copy a recording together with its transcript."""
    Path(new_stem).parent.mkdir(exist_ok=True)
    for suffix in (".wav", ".txt"):
        shutil.copy(stem + suffix, new_stem + suffix)


# ---- Names ----


def test_trees_are_mirrored_stems_kept_apart_and_bad_files_named(transcribe, test_split):
    for name in ("in/a.wav", "in/a.flac", "in/deep/a.wav", "other/A.wav", "in/v1.2.wav"):
        layouts.write_audio(Path(name), test_split[0].read())
    Path("in/bad.m4a").write_text("nonsense")
    Path("in/cut.wav").write_bytes(Path("in/a.wav").read_bytes()[:-100])
    Path("none").mkdir()

    log = transcribe("in", "other/A.wav", "in/a.wav", "gone.wav", "none", out="out")
    names = sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("*.txt"))
    assert names == ["A-other.txt", "a.flac.txt", "a.txt", "deep/a.txt", "v1.2.txt"]
    assert "bad.m4a: not audio" in log
    assert "cut.wav: truncated" in log
    assert "gone.wav: no such" in log
    assert "none: this folder" in log


def test_the_summary_lists_the_worst_first_and_replaces_no_other_file(align):
    Path("in/2.wav").write_text("nonsense")
    Path("in/notes.doc").touch()
    Path("out").mkdir()
    Path("out/summary.csv").write_text("mine")
    assert "Passed over 1 files" in align("in", fails=True)
    assert Path("out/summary.csv").read_text() == "mine"
    rows = list(csv.DictReader(Path("out/summary.2.csv").read_text().splitlines()))
    assert len(rows) == 5
    assert (rows[0]["audio"], rows[0]["outcome"]) == ("in/2.wav", "failed")
    assert (rows[-1]["audio"], rows[-1]["outcome"]) == ("in/notes.doc", "passed over")


# ---- What is never replaced ----


def test_a_file_beside_a_recording_is_not_overwritten(transcribe, test_split):
    layouts.write_audio(Path("a.wav"), test_split[0].read())
    Path("a.txt").write_text("my transcript")
    assert "would overwrite" in transcribe("a.wav", out=".")
    assert Path("a.txt").read_text() == "my transcript"

    # This also holds if the recording beside it is not part of the batch.
    layouts.write_audio(Path("other/a.flac"), test_split[0].read())
    assert "would overwrite" in transcribe("other", out=".")


def test_a_corpus_is_never_written_to(transcribe, test_split, corpus_copy):
    layouts.write_audio(Path("a.wav"), test_split[0].read())
    assert "never written to" in transcribe("a.wav", out=corpus_copy / "TRAIN/DR1/MAAX9")
    assert "never written to" in transcribe(corpus_copy / "TEST", out=corpus_copy / "new")


def test_a_page_of_the_users_own_is_not_overwritten(align):
    Path("in/0.html").write_text("mine")
    assert "would overwrite in/0.html" in align("in/0.wav", "--report", out="in", fails=True)
    assert Path("in/0.html").read_text() == "mine"


# ---- --skip-existing ----


def test_a_result_is_skipped_only_for_the_recording_that_it_was_made_from(align):
    align("in/0.wav")
    assert "Skipped 1" in align("in/0.wav", "--skip-existing")
    copy_recording("in/1", "other/0")
    assert "made from another recording" in align("other/0.wav", "--skip-existing", fails=True)


def test_a_corrected_result_is_kept(align):
    result = Path("out/0.TextGrid")
    align("in/0.wav")
    result.write_text("corrected")
    align("in/0.wav", "--skip-existing", "--report")
    assert Path("out/0.html").exists()
    assert result.read_text() == "corrected"

    append_text("in/0.txt", " [laughs]")
    assert "Move that away" in align("in/0.wav", "--skip-existing", fails=True)
    align("in/0.wav")
    assert result.read_text() != "corrected"


def test_a_changed_transcript_renews_the_result_and_its_page(align):
    align("in/0.wav", "--report")
    append_text("in/0.txt", " afterwards")
    align("in/0.wav", "--skip-existing")
    assert "afterwards" in Path("out/0.TextGrid").read_text()
    assert "afterwards" in Path("out/0.html").read_text()


def test_a_textgrid_that_is_the_transcript_is_not_taken_for_a_result(align, test_split):
    text = Path("in/0.txt").read_text()
    Path("in/0.txt").unlink()
    seconds = test_split[0].sample_count / 16000
    layouts.write_grid("in/0.TextGrid", {"Ann": [(0, seconds, text)]}, seconds)
    assert "would overwrite" in align("in/0.wav", "--skip-existing", out="in", fails=True)


def test_a_textgrid_that_is_a_result_is_not_taken_for_the_transcript(align):
    text = Path("in/0.txt").read_text()
    Path("in/0.txt").unlink()
    Path("in/0.srt").write_text(f"1\n00:00:00,000 --> 00:00:03,000\n{text}")
    align("in/0.wav", out="in")
    assert "Skipped 1" in align("in/0.wav", "--skip-existing", out="in")

    append_text("in/0.srt", " afterwards")
    log = align("in/0.wav", "--skip-existing", out="in")
    assert "0.srt is its transcript, and not 0.TextGrid" in log
    assert "afterwards" in Path("in/0.TextGrid").read_text()


# ---- Errors of the file system ----


def raise_full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_too_long_a_name_fails_only_its_file(align):
    copy_recording("in/0", "in/" + "a" * 250)  # Only its result's name is too long.
    log = align("in", "b" * 300, fails=True)
    assert log.count("too long") == 2
    assert "Wrote 4 of 6" in log


def test_a_full_output_folder_ends_the_batch(align, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_full_disk)
    log = align("in", out="full", fails=True)
    assert log.count("the disk is full") == 1
    assert "Error: full: the disk" in log


def test_a_full_temporary_folder_is_named(align, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", raise_full_disk)
    assert f"Error: {tempfile.gettempdir()}: the disk is full" in align("in", fails=True)
