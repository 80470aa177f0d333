"""Many files, and results that save themselves, from Python."""

import io
import json
import shutil
from pathlib import Path

import layouts
import pytest
import soundfile
import soxr

from speech import SpeechError


@pytest.fixture
def corpus(unheard):
    Path("in").mkdir()
    for number, utterance in enumerate(unheard[:4]):
        shutil.copy(utterance.audio, f"in/{number}.wav")
        Path(f"in/{number}.txt").write_text(layouts.text_of(utterance))
    return layouts.write_dictionary("words.dict", unheard)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failed_file_is_a_result_too(recognizer, corpus, jobs):
    Path("in/1.wav").write_text("nonsense")
    results = list(recognizer.align_many(["in", "gone.wav"], dictionary=corpus, jobs=jobs))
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


def test_audio_may_be_bytes_or_an_open_file(recognizer, unheard):
    content, expected = unheard[0].audio.read_bytes(), recognizer.transcribe(unheard[0].audio)
    with unheard[0].audio.open("rb") as file:
        for audio in (content, io.BytesIO(content), file):
            assert recognizer.transcribe(audio) == expected
    with pytest.raises(SpeechError, match="The recording: truncated"):
        recognizer.transcribe(content[:-500])


def test_a_result_carries_its_warnings(recognizer, unheard):
    soundfile.write("a.wav", soxr.resample(unheard[0].read(), 16000, 8000), 8000)
    phones = recognizer.transcribe("a.wav")
    for found in (phones, recognizer.posteriorgram("a.wav"), recognizer.align("a.wav", "she")):
        assert ["lacks the band" in warning for warning in found.warnings] == [True]
    phones.save("a.json")
    assert json.loads(Path("a.json").read_bytes())["warnings"] == phones.warnings
