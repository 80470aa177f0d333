"""Aligning recordings to words and to phones, with a model that was trained on generated speech."""

import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import fold, to_ipa
from layouts import text_of, words_of
from praatio import textgrid

from speech import SpeechError
from speech.audio import SAMPLE_RATE
from speech.errors import AlignmentError
from speech.inference.alignment import emissions, segments
from speech.text.timit import CLOSURE_BY_STOP


@pytest.fixture
def dictionary(test_split):
    """A dictionary of the generated words. Each has a wrong pronunciation, then the right one.

    The pronunciations have no closures, so the aligner must add them.
    """
    lines = [";;; comment"]
    for utterance in test_split:
        timed_phones = list(zip(utterance.phones, utterance.starts, strict=True))
        for word, word_start, word_end in words_of(utterance):
            phones = [phone for phone, start in timed_phones if word_start <= start < word_end]
            pronunciation = " ".join(
                phone for phone in phones if phone not in CLOSURE_BY_STOP.values()
            )
            lines.append(f"{word.upper()}  S IY1 S IY0 S")
            lines.append(f"{word.upper()}(2)  {pronunciation.upper()}")
    Path("words.dict").write_text("\n".join(lines))
    return "words.dict"


def compute_share_within_20_ms(errors_in_seconds):
    return np.mean(np.abs(errors_in_seconds) <= 0.02)


def format_phone_file(phones, file_format):
    """Return the text of a label file. Its times are wrong, because the aligner ignores them."""
    if file_format == "phn":
        return "".join(f"5 1 {phone}\r\n" for phone in phones)
    if file_format == "htk":
        return "".join(f"0 100000 {phone} -12.5\n" for phone in phones)
    if file_format == "xlabel":
        return "signal a\nnfields 1\n#\n" + "".join(f" 0.1 121 {phone}\n" for phone in phones)
    return " ".join(phones)


def test_words_align_from_the_transcript_beside_each_recording(
    speech, trained_run, test_split, dictionary
):
    utterances = test_split[:8]
    recordings = [utterance.audio for utterance in utterances]
    assert len({recording.parent for recording in recordings}) == 1

    output = speech("align", trained_run, *recordings, "--out", "out", "--dictionary", dictionary)

    assert "fits it badly" not in output.err
    boundary_errors = []
    for utterance in utterances:
        grid = textgrid.openTextgrid(f"out/{utterance.audio.stem}.TextGrid", False)
        assert grid.tierNames == ("words", "phones")
        assert grid.maxTimestamp == pytest.approx(utterance.sample_count / SAMPLE_RATE)
        intervals = grid.getTier("words").entries
        for interval, (word, start, end) in zip(intervals, words_of(utterance), strict=True):
            assert interval.label.lower() == word
            boundary_errors.append(interval.start - start / SAMPLE_RATE)
            boundary_errors.append(interval.end - end / SAMPLE_RATE)
    assert compute_share_within_20_ms(boundary_errors) > 0.8


@pytest.mark.parametrize("file_format", ["phn", "htk", "xlabel", "plain", "folded"])
def test_exactly_the_transcripts_phones_come_back(speech, trained_run, test_split, file_format):
    utterance = test_split[0]
    phones = list(utterance.phones)
    true_starts = utterance.starts / SAMPLE_RATE
    if file_format == "folded":  # The 39 phones, without the silence at either end.
        # The fold deletes q, which is kept so that every phone still has its true start.
        phones = [fold(phone, 39) or "q" for phone in phones[1:-1]]
        true_starts = true_starts[1:-1]
    shutil.copy(utterance.audio, "a.wav")
    label_file = Path("a.PHN" if file_format == "phn" else "a.lab")
    label_file.write_text(format_phone_file(phones, file_format), encoding="utf-16")

    speech("align", trained_run, "a.wav", "--from", "phones", "--format", "json", "--out", "out")

    aligned_phones = json.loads(Path("out/a.json").read_text())["phones"]
    assert [phone["phone"] for phone in aligned_phones] == phones
    aligned_starts = np.array([phone["start"] for phone in aligned_phones])
    assert compute_share_within_20_ms(aligned_starts - true_starts) > 0.8


def test_a_word_is_found_after_a_pause_longer_than_a_window(recognizer, test_split, dictionary):
    first, second = test_split[:2]
    pause = np.zeros(25 * SAMPLE_RATE)
    samples = np.concatenate([first.read(), pause, second.read()])
    transcript = f"{text_of(first)} {text_of(second)}"

    alignment = recognizer.align(samples, transcript, SAMPLE_RATE, dictionary=dictionary)

    word_after_pause = alignment.words[len(words_of(first))]
    _, start_in_second, _ = words_of(second)[0]
    true_start = (first.sample_count + len(pause) + start_in_second) / SAMPLE_RATE
    assert word_after_pause.start == pytest.approx(true_start, abs=0.05)


def test_temporary_files_and_small_blocks_change_nothing(
    recognizer, test_split, dictionary, monkeypatch
):
    recording = test_split[0].audio
    transcript = text_of(test_split[0])
    in_memory = recognizer.align(recording, transcript, dictionary=dictionary)

    monkeypatch.setattr(emissions, "_MAX_TABLE_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(segments, "_BLOCK_FRAMES", 7)
    assert recognizer.align(recording, transcript, dictionary=dictionary) == in_memory


def test_temporary_files_are_closed_when_the_model_fails(recognizer, test_split, monkeypatch):
    files = []

    class RecordedFile(tempfile.SpooledTemporaryFile):
        def __init__(self, max_size):
            super().__init__(max_size)
            files.append(self)

    def run_out_of_memory(model, window, costs):
        raise MemoryError

    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", RecordedFile)
    monkeypatch.setattr(emissions, "_score_window", run_out_of_memory)
    with pytest.raises(SpeechError, match="ran out of memory"):
        recognizer.align(test_split[0].audio, "she")
    assert files
    assert all(file.closed for file in files)


def test_threads_that_share_a_recognizer_align_as_one_thread_does(
    recognizer, test_split, dictionary
):
    lexicon = recognizer.lexicon(dictionary)

    def align(utterance):
        return recognizer.align(utterance.audio, text_of(utterance), dictionary=lexicon)

    utterances = test_split[:8]
    with ThreadPoolExecutor(4) as pool:
        threaded_alignments = list(pool.map(align, utterances))
    assert threaded_alignments == [align(utterance) for utterance in utterances]


def test_only_a_wrong_transcript_is_flagged(recognizer, test_split):
    utterance, other_utterance = test_split[:2]
    assert not recognizer.align_phones(utterance.audio, utterance.phones).fits_badly
    assert recognizer.align_phones(utterance.audio, other_utterance.phones).fits_badly


@pytest.mark.parametrize(
    ("transcript", "message"),
    [("she had " * 200, "cannot fit"), (" ... ", "is empty")],
    ids=["too long", "empty"],
)
def test_an_impossible_transcript_is_refused(recognizer, test_split, transcript, message):
    with pytest.raises(AlignmentError, match=message):
        recognizer.align(test_split[0].audio, transcript)


def test_a_phone_that_the_model_lacks_is_refused(recognizer, test_split):
    with pytest.raises(AlignmentError, match="not the model's phones: xx"):
        recognizer.align_phones(test_split[0].audio, "aa xx")


def test_a_recording_of_over_a_day_is_refused(recognizer):
    sample_rate = 1000  # A low rate keeps 25 hours small.
    soundfile.write("day.flac", np.zeros(25 * 3600 * sample_rate, np.int16), sample_rate)
    with pytest.raises(AlignmentError, match="takes up to 24"):
        recognizer.align("day.flac", "she")


def test_missing_transcripts_and_oov_words_are_reported(speech, trained_run, test_split):
    for name in ("good", "odd", "bare"):
        shutil.copy(test_split[0].audio, f"{name}.wav")
    Path("good.txt").write_text("She had.")
    Path("odd.txt").write_text("She zzyx 42 zzyx")

    messages = speech("align", trained_run, ".", "--out", "out", fails=True).err

    assert "The dictionary lacks 1 word " in messages
    assert "Put bare.txt or bare.lab" in messages
    assert "good.txt fits it badly" in messages
    output_names = sorted(path.name for path in Path("out").glob("[!.]*"))
    assert output_names == ["good.TextGrid", "guessed_words.dict", "odd.TextGrid", "summary.csv"]

    # The user corrects the pronunciation, and gives the file back as a dictionary.
    Path("out/guessed_words.dict").write_text("zzyx B IY1")
    options = ["--out", "out", "--dictionary", "out/guessed_words.dict", "--phones", "39"]
    assert "not in the dictionary" not in speech("align", trained_run, "odd.wav", *options).err
    assert 'text = "b"' in Path("out/odd.TextGrid").read_text()


@pytest.mark.parametrize(
    ("phone_set", "convert"), [("ipa", to_ipa), ("39", lambda phone: fold(phone, 39))]
)
def test_another_phone_set_changes_only_the_labels(
    speech, trained_run, test_split, dictionary, phone_set, convert
):
    recording = test_split[0].audio

    def align(*options):
        output_options = ["--format", "json", "--out", "out"]
        speech(
            "align", trained_run, recording, "--dictionary", dictionary, *output_options, *options
        )
        return json.loads(Path(f"out/{recording.stem}.json").read_bytes())

    original = align()
    converted_phones = [{**phone, "phone": convert(phone["phone"])} for phone in original["phones"]]
    expected_phones = [phone for phone in converted_phones if phone["phone"]]
    assert align("--phones", phone_set) == {**original, "phones": expected_phones}


def test_a_transcript_of_phones_cannot_be_written_in_another_set(speech, trained_run, test_split):
    options = ["--out", "out", "--phones", "ipa", "--from", "phones"]
    output = speech("align", trained_run, test_split[0].audio, *options, fails=True)
    assert "leave out --phones" in output.err
