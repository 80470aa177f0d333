"""Saving a result: the formats other than subtitles, and what `save` takes."""

import csv
import io
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import layouts
import pytest
from transcribed_folder import write_transcribed_folder

from speech import SpeechError
from speech.inference.results import Alignment, Doubt, Segment, Syllable, Word
from speech.inference.writers import FORMATS, Format


@pytest.fixture
def dictionary(test_split):
    """Write the folder `in`, with four transcribed recordings, and return their dictionary."""
    return write_transcribed_folder(test_split)


@pytest.fixture
def results(recognizer, dictionary):
    """Each kind of result for in/0.wav, by the method that returns it."""
    text = Path("in/0.txt").read_text()
    return {
        "transcribe": recognizer.transcribe("in/0.wav"),
        "posteriorgram": recognizer.posteriorgram("in/0.wav"),
        "align": recognizer.align("in/0.wav", text, dictionary=dictionary),
        "score": recognizer.score("in/0.wav", text, dictionary=dictionary),
    }


def read_columns(path):
    """Return the columns of each line of a file, which white space separates."""
    return [line.split() for line in Path(path).read_text().splitlines()]


def read_labels_with_praat(path):
    """Return the label of each interval of a TextGrid, in the order of time."""
    script = f'Read from file: "{Path(path).resolve()}"\nList: "no", 4, "no", "no"\n'
    Path("list.praat").write_text(script)
    listing = subprocess.check_output(["praat", "--run", "list.praat"], encoding="utf-8")
    return [line.split("\t")[1] for line in listing.splitlines()[1:]]


# ---- The formats ----

# For each format, from the columns of a line to its start, end and phone.
LINE_READERS = {
    "text": lambda start, end, phone, *_: (float(start), float(end), phone),
    "ctm": lambda _, __, start, duration, phone, *___: (
        float(start),
        float(start) + float(duration),
        phone,
    ),
    "phn": lambda start, end, phone: (int(start) / 16000, int(end) / 16000, phone),
}


@pytest.mark.parametrize("format_name", LINE_READERS)
def test_a_table_has_a_line_for_each_phone(
    speech, trained_run, recognizer, test_split, format_name
):
    audio = test_split[0].audio
    lines = speech("transcribe", trained_run, audio, "--format", format_name).out.splitlines()
    for line, segment in zip(lines, recognizer.transcribe(audio), strict=True):
        expected = (segment.start, segment.end, segment.phone)
        assert LINE_READERS[format_name](*line.split()) == pytest.approx(expected, abs=6e-4)


def test_a_table_can_have_a_row_for_each_word(speech, recognizer, trained_run, test_split):
    layouts.write_audio(Path("a.wav"), test_split[0].read())
    text = layouts.text_of(test_split[0]).title()
    Path("a.txt").write_text(text)
    dictionary = layouts.write_dictionary("words.dict", test_split)
    command = ["align", trained_run, "a.wav", "--dictionary", dictionary, "--out", "out"]
    for format_name in ("ctm", "csv", "text"):
        speech(*command, "--level", "words", "--format", format_name)

    csv_rows = csv.DictReader(Path("out/a.csv").read_text().splitlines())
    tables = [
        [(word, start) for _, _, start, _, word, _ in read_columns("out/a.ctm")],
        [(word, start) for start, _, word, _ in read_columns("out/a.txt")],
        [(row["word"], row["start"]) for row in csv_rows],
    ]
    alignment = recognizer.align("a.wav", text, dictionary=dictionary)
    expected_starts = [word.start for word in alignment.words]
    for rows in tables:
        assert [word for word, _ in rows] == text.split()
        assert [float(start) for _, start in rows] == pytest.approx(expected_starts, abs=1e-3)

    refusal = speech(*command, "--level", "words", "--format", "phn", fails=True)
    assert "only phones" in refusal.err


@pytest.mark.parametrize(("path", "level"), [("a.srt", "phones"), ("a.csv", "words")])
def test_recognised_phones_cannot_be_saved_as_words(recognizer, test_split, path, level):
    with pytest.raises(SpeechError, match="Use `align` to get words"):
        recognizer.transcribe(test_split[0].audio).save(path, level)


@pytest.mark.skipif(not shutil.which("praat") and not os.environ.get("CI"), reason="needs Praat")
def test_praat_opens_the_textgrids(speech, trained_run, recognizer, test_split):
    audio = test_split[0].audio
    options = ["--format", "textgrid", "--phones", "ipa", "--out", "out"]
    speech("transcribe", trained_run, audio, *options)
    expected = [segment.phone for segment in recognizer.transcribe(audio, phones="ipa")]
    assert read_labels_with_praat(f"out/{audio.stem}.TextGrid") == expected

    awkward_alignment = Alignment(
        words=[Word("gone", 0, 0, 0, 0, "gone"), Word("", 0.5, 1, 1, 1, 'say "é"')],
        phones=[Segment("aa", 6.25e-5, 1, 1)],
        duration=1.0,
        doubtful=[Doubt(0.1, 0.3, "one"), Doubt(0.2, 0.4, "two")],
    )
    awkward_alignment.save("awkward.TextGrid")
    assert read_labels_with_praat("awkward.TextGrid") == ["aa", "one; two", 'say "é"']


def test_a_new_format_needs_only_a_function_and_an_entry(speech, trained_run, results, monkeypatch):
    def format_labels(annotation):
        return " ".join(phone.phone for phone in annotation.phones)

    monkeypatch.setitem(FORMATS, "labels", Format(".labels", format_labels))
    expected = " ".join(segment.phone for segment in results["transcribe"])
    assert speech("transcribe", trained_run, "in/0.wav", "--format", "labels").out == expected
    for command in ("transcribe", "align"):
        assert ",labels}" in speech(command, "--help").out
    results["transcribe"].save("a.labels")
    assert Path("a.labels").read_text() == expected


def test_a_new_format_may_share_a_suffix(speech, trained_run, dictionary, monkeypatch):
    monkeypatch.setitem(FORMATS, "greeting", Format(".txt", lambda _: "hello"))
    speech("transcribe", trained_run, "in/0.wav", "--format", "greeting", "--out", "out")
    assert Path("out/0.txt").read_text() == "hello"


# ---- save ----


@pytest.mark.parametrize("format_name", ["textgrid", "json", "ctm"])
def test_a_result_is_saved_as_the_command_writes_it(
    speech, trained_run, dictionary, results, format_name
):
    options = ["--dictionary", dictionary, "--format", format_name, "--out", "out"]
    speech("align", trained_run, "in/0.wav", *options)
    suffix = FORMATS[format_name].suffix
    results["align"].save(f"saved/a{suffix}")
    assert Path(f"saved/a{suffix}").read_bytes() == Path(f"out/0{suffix}").read_bytes()


@pytest.mark.parametrize("method", ["transcribe", "align", "score"])
def test_a_results_dict_is_what_its_json_holds(results, method):
    results[method].save("a.json")
    assert results[method].to_dict() == json.loads(Path("a.json").read_bytes())


def test_a_posteriorgrams_dict_survives_json(results):
    probabilities, phones, times = results["posteriorgram"]
    content = json.loads(json.dumps(results["posteriorgram"].to_dict()))
    assert content == {
        "probabilities": probabilities.tolist(),
        "phones": phones,
        "times": times.tolist(),
    }


def test_csv_has_each_rows_duration_word_index_and_syllable():
    phones = [
        Segment("sil", 0, 0.1, 1),
        Segment("AH", 0.1, 0.3, 1, word_index=1),
        Segment("G", 0.3, 0.35, 1, word_index=1),
        Segment("OW", 0.35, 0.6, 1, word_index=1),
    ]
    words = [Word("long", 0, 0, 0, text="long"), Word("ago", 0.1, 0.6, 1, text="ago")]
    syllables = [Syllable("AH", 0.1, 0.3, 1, 0), Syllable("G OW", 0.3, 0.6, 1, 1)]
    alignment = Alignment(phones=phones, words=words, syllables=syllables, duration=1)
    last_cells = {
        level: [
            row[-3:] for row in csv.reader(FORMATS["csv"].render(alignment, level).splitlines())
        ]
        for level in ("phones", "words")
    }
    heading = ["duration", "word_index", "syllable"]
    assert last_cells["phones"] == [
        heading,
        ["0.1", "", ""],
        ["0.2", "1", "AH"],
        ["0.05", "1", "G OW"],
        ["0.25", "1", "G OW"],
    ]
    assert last_cells["words"] == [heading, ["0", "0", ""], ["0.5", "1", "AH . G OW"]]


def test_a_result_can_be_saved_after_pickling(results):
    for method, result in results.items():
        suffix = ".npz" if method == "posteriorgram" else ".json"
        result.save(f"original{suffix}")
        copy = pickle.loads(pickle.dumps(result))
        copy.save(f"copy{suffix}")
        assert Path(f"copy{suffix}").read_bytes() == Path(f"original{suffix}").read_bytes()


def test_an_unknown_suffix_or_level_is_explained(results):
    with pytest.raises(SpeechError, match=r"a\.doc: names no format"):
        results["align"].save("a.doc")
    with pytest.raises(SpeechError, match="is phones or words, not 'syllables'"):
        results["align"].save("a.csv", level="syllables")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (io.StringIO(), "`path` takes a path, .* of type StringIO"),
        (None, "`path` takes a path, .* not None"),
        (b"a.json", "`path` takes a path, .* of type bytes"),
        ("a\0.json", "null character"),
        ("", "names no format|a folder"),
    ],
    ids=["file", "none", "bytes", "null", "empty"],
)
def test_save_takes_only_a_path(results, path, message):
    for result in results.values():
        with pytest.raises(SpeechError, match=message):
            result.save(path)
