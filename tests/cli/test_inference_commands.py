"""What the commands that use a model print, and how they treat their standard streams."""

import sys
from pathlib import Path

import pytest


@pytest.fixture
def two_recordings(test_split):
    return [utterance.audio for utterance in test_split[:2]]


def test_printed_text_names_each_of_several_recordings(speech, trained_run, two_recordings):
    lines = speech("transcribe", trained_run, *two_recordings).out.splitlines()
    titles = [line for line in lines if line.startswith("#")]
    assert titles == [f"# {audio}" for audio in two_recordings]


def test_printed_csv_has_one_heading(speech, trained_run, two_recordings):
    table = speech("transcribe", trained_run, *two_recordings, "--format", "csv").out
    heading, *rows = table.splitlines()
    assert heading.startswith("audio,")
    assert {row.split(",")[0] for row in rows} == {str(audio) for audio in two_recordings}


def test_several_textgrids_are_not_printed(speech, trained_run, two_recordings):
    output = speech("transcribe", trained_run, *two_recordings, "--format", "textgrid", fails=True)
    assert "Add --out DIR" in output.err


# Python sets a standard stream to None if the shell has closed it, as `<&-` and `>&-` do.


def test_listen_explains_a_closed_input(speech, trained_run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "Pipe samples into it" in speech("listen", trained_run, "-", fails=True).err


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_output_does_not_stop_a_batch(speech, trained_run, two_recordings, stream):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, stream, None)
        speech("transcribe", trained_run, *two_recordings)
        speech("transcribe", trained_run, *two_recordings, "--out", "out")
        getattr(sys, stream).close()
    assert len(list(Path("out").glob("*.txt"))) == 2
