"""The output folder of a batch: the names of results, and what is skipped, replaced or kept."""

import csv
import errno
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import layouts
import pytest
from transcribed_folder import append_text, write_transcribed_folder

from speech import SpeechError
from speech.inference.batch import process
from speech.inference.writers import FORMATS
from speech.model.checkpoint import find_checkpoint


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
    Path(new_stem).parent.mkdir(parents=True, exist_ok=True)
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
    assert "Passed over 1 file " in align("in", fails=True)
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


def test_a_page_of_the_users_own_in_the_output_folder_is_moved_aside(align):
    Path("out").mkdir()
    Path("out/0.html").write_text("mine")
    align("in/0.wav", "--report")
    assert Path("out/edited/0.html").read_text() == "mine"


# ---- Edited results ----


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_result_that_is_edited_twice_keeps_both_edits(align, format_name):
    copy_recording("in/0", "deep/ann/a")
    suffix = FORMATS[format_name].suffix
    result = Path(f"out/ann/a{suffix}")
    align("deep", "--format", format_name)
    original = result.read_text()
    for edit, name in [("first edit", "a"), ("second edit", "a.2")]:
        append_text(result, edit)
        assert f"moved to out/edited/ann/{name}{suffix}" in align("deep", "--format", format_name)
    assert "moved" not in align("deep", "--format", format_name)

    edited_texts = {path.read_text() for path in Path("out/edited/ann").iterdir()}
    assert edited_texts == {original + "first edit", original + "second edit"}
    assert result.read_text() == original


def test_a_result_without_provenance_is_moved_aside_unless_it_is_the_same(align):
    align("in")
    shutil.rmtree("out/.made-from")
    append_text("out/1.TextGrid", "edit")
    align("in")
    assert [path.name for path in Path("out/edited").iterdir()] == ["1.TextGrid"]


def test_an_edited_result_beside_its_recording_is_not_taken_for_the_transcript(align):
    align("in/0.wav", "--format", "srt", out="in")
    append_text("in/0.srt", "edit")
    append_text("in/0.txt", " afterwards")
    assert "0.txt is its transcript" in align("in/0.wav", "--format", "srt", out="in")
    assert Path("in/edited/0.srt").read_text().endswith("edit")
    assert "0.txt is its transcript" in align("in/0.wav", "--format", "vtt", out="in")


def test_an_edited_summary_is_moved_aside(align):
    align("in")
    append_text("out/summary.csv", "checked by ear")
    align("in", "--skip-existing")
    assert Path("out/edited/summary.csv").read_text().endswith("checked by ear")


@pytest.mark.parametrize("failing_call", range(2))
def test_an_edit_survives_a_command_that_ends_while_it_saves(align, monkeypatch, failing_call):
    align("in/0.wav")
    append_text("out/0.TextGrid", "edit")
    append_text("in/0.txt", " afterwards")
    with monkeypatch.context() as patch:
        outcomes = [None] * failing_call + [OSError(errno.ENOSPC, "No space left on device")]
        patch.setattr(os, "fsync", mock.Mock(side_effect=outcomes))
        align("in/0.wav", fails=True)
    align("in/0.wav", "--skip-existing")
    assert "afterwards" in Path("out/0.TextGrid").read_text()
    assert [path.read_text()[-4:] for path in Path("out/edited").iterdir()] == ["edit"]


# ---- --table ----


def read_rows(*paths):
    return [row for path in paths for row in csv.DictReader(Path(path).read_text().splitlines())]


@pytest.mark.parametrize("level", ["phones", "words"])
def test_the_table_has_the_rows_of_every_recording_that_did_not_fail(align, level):
    Path("in/1.wav").write_text("nonsense")
    align("in", "--format", "csv", "--level", level, out="single", fails=True)
    align("in", "--table", "all.csv", "--level", level, fails=True)
    assert read_rows("all.csv") == read_rows("single/0.csv", "single/2.csv", "single/3.csv")


def test_the_table_also_has_the_rows_of_skipped_recordings(align):
    align("in", "--table", "expected.csv", out="other")
    align("in/0.wav", "in/1.wav")
    align("in/2.wav", "--table", "all.csv")
    Path("out/0.TextGrid").write_text("corrected")
    align("in", "--table", "all.csv", "--skip-existing")
    assert read_rows("all.csv") == read_rows("expected.csv")
    assert Path("out/0.TextGrid").read_text() == "corrected"

    append_text("all.csv", "edit")
    assert "Skipped 4" in align("in", "--table", "all.csv", "--skip-existing")
    assert read_rows("all.csv") == read_rows("expected.csv")
    assert [path.name for path in Path("out/edited").iterdir()] == ["all.csv"]


def test_a_table_needs_no_output_folder(speech, trained_run, align):
    printed = speech("transcribe", trained_run, "in", "--format", "csv").out
    assert speech("transcribe", trained_run, "in", "--table", "all.csv").out == ""
    assert Path("all.csv").read_text() == printed


def test_a_table_that_would_replace_another_file_is_refused(align, corpus_copy, recognizer):
    assert "takes the name of a .csv file" in align("in", "--table", "in/0.txt", fails=True)
    assert "Choose another --table" in align("in", "--format=csv", "--table=out/0.csv", fails=True)
    assert "never written to" in align(
        "in", "--table", corpus_copy / "TRAIN/DR1/MAAX9/a.csv", fails=True
    )
    Path("in/speakers.csv").write_text("mine")
    assert "Choose another --table" in align("in", "--table=in/speakers.csv", fails=True)
    assert "all.csv was not written" in align("gone.wav", "--table=all.csv", fails=True)
    with pytest.raises(SpeechError, match="has no rows"):
        recognizer.posteriorgram_many("in", table="a.csv")


# ---- --skip-existing ----


def test_a_result_is_skipped_only_for_the_recording_that_it_was_made_from(align):
    align("in/0.wav")
    assert "Skipped 1" in align("in/0.wav", "--skip-existing")
    copy_recording("in/1", "other/0")
    assert "made from another recording" in align("other/0.wav", "--skip-existing", fails=True)


def test_a_corrected_result_that_is_up_to_date_is_kept(align):
    result = Path("out/0.TextGrid")
    align("in/0.wav")
    result.write_text("corrected")
    align("in/0.wav", "--skip-existing", "--report")
    assert Path("out/0.html").exists()
    assert result.read_text() == "corrected"

    append_text("in/0.txt", " afterwards")
    align("in/0.wav", "--skip-existing")
    assert "afterwards" in result.read_text()
    assert Path("out/edited/0.TextGrid").read_text() == "corrected"


@pytest.mark.parametrize(
    "option", ["--stress", "--syllables", "--no-cleaning", "--phones=39", "--track=1", "--tier=a"]
)
def test_a_result_is_renewed_after_an_option_has_changed(align, option):
    align("in/0.wav")
    assert "Wrote 1" in align("in/0.wav", "--skip-existing", option)
    assert "Skipped 1" in align("in/0.wav", "--skip-existing", option, "--jobs=2", "--device=cpu")


def test_a_result_is_renewed_after_the_dictionary_has_changed(align):
    align("in/0.wav")
    append_text("words.dict", "\n; Only the entries count.\n")
    assert "Skipped 1" in align("in/0.wav", "--skip-existing")
    append_text("words.dict", "zib z ih b\n")
    assert "Wrote 1" in align("in/0.wav", "--skip-existing")


def test_a_result_is_renewed_after_the_model_has_changed(speech, test_split):
    layouts.write_audio(Path("a.wav"), test_split[0].read())
    command = ["transcribe", "model.pt", "a.wav", "--out", "out", "--skip-existing"]
    for name, outcome in [("english", "Wrote"), ("english", "Skipped"), ("english2", "Wrote")]:
        shutil.copy(find_checkpoint(name), "model.pt")
        assert f"{outcome} 1" in speech(*command).err


def test_a_result_from_a_release_that_recorded_no_settings_is_skipped(align):
    align("in/0.wav")
    (path,) = Path("out/.made-from").iterdir()
    released_keys = ("audio", "sound", "text", "result", "row", "guessed")
    provenance = json.loads(path.read_text())
    path.write_text(json.dumps({key: provenance[key] for key in released_keys}))
    assert "Skipped 1" in align("in/0.wav", "--skip-existing")

    # This is what such a release left when it was killed while it saved the result.
    path.write_text(json.dumps({key: provenance[key] for key in released_keys[:3]}))
    assert "Wrote 1" in align("in/0.wav", "--skip-existing")


def test_an_old_page_goes_when_the_new_result_is_too_long_for_one(align, monkeypatch):
    align("in/0.wav", "--report")
    monkeypatch.setattr(process, "MAX_PAGE_SECONDS", 0)
    assert "has no page" in align("in/0.wav")
    assert not Path("out/0.html").exists()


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
    assert "Error: full/0.TextGrid: the disk" in log


def test_a_full_temporary_folder_is_named(align, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", raise_full_disk)
    assert f"Error: {tempfile.gettempdir()}: the disk is full" in align("in", fails=True)
