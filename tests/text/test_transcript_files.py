"""Finding the transcript beside a recording, and the words that training takes from it."""

import os
from pathlib import Path

import pytest

from speech.text.front_end import Tokenizer
from speech.text.lexicon import Lexicon
from speech.text.subtitles import join_spoken_lines, list_subtitles
from speech.text.transcripts import (
    NoTranscriptError,
    choose_files,
    find_transcripts,
    group_files_by_recording,
    read_subtitle_file,
)


def list_words(transcript):
    return [token.word for token in Tokenizer(Lexicon()).list_spoken_tokens(transcript)]


def test_files_belong_together_whatever_their_case_unicode_form_and_audio_suffixes():
    timit_names = ["SA1.WAV", "SA1.WAV.wav", "SA1.wav.lab", "sa1.txt"]
    accented_names = ["\u00e9.wav", "e\u0301.txt"]
    groups = group_files_by_recording([*timit_names, *accented_names, "sa1.old.txt"])
    assert groups == {"sa1": timit_names, "\u00e9": accented_names, "sa1.old": ["sa1.old.txt"]}


def test_the_callers_suffixes_decide_the_order_of_the_files():
    names = ["a.TextGrid", "a.txt", "a.wav"]
    grid = Path("a.TextGrid")
    text = Path("a.txt")
    assert choose_files(Path(), names, [".txt", ".textgrid"]) == [text, grid]
    assert choose_files(Path(), names, [".textgrid", ".lab", ".txt"]) == [grid, text]


@pytest.mark.parametrize(
    ("audio", "file_names", "channel", "expected_name"),
    [
        ("a.wav", ["a.lab", "a.srt", "a.txt"], None, "a.txt"),
        ("SA1.WAV.wav", ["SA1.TXT"], None, "SA1.TXT"),
        ("a.wav", ["a.wav.txt"], None, "a.wav.txt"),
        ("a.wav", ["a.lab", "a.wav.txt"], None, "a.lab"),
        ("a.wav", ["a.json", "a.wav.txt"], None, "a.json"),
        ("a.mp3.wav", ["a.mp3.lab", "a.txt"], None, "a.mp3.lab"),
        ("a.wav", ["A.txt", "a.txt"], None, "a.txt"),
        ("a.wav", ["a-ch2.lab", "a.txt"], 2, "a-ch2.lab"),
        ("a.wav", ["a-ch2.lab", "a.txt"], 1, "a.txt"),
        ("A.wav", ["a.de.srt", "a.en-GB.sdh.vtt"], None, "a.en-GB.sdh.vtt"),
        ("a.wav", ["a.pt_BR.ass", "a.old.txt"], None, "a.pt_BR.ass"),
        ("a.wav", ["a.de.srt", "a.en.srt", "a.en.wav"], None, "a.de.srt"),
        ("a.v1.wav", ["a.en.srt", "a.v1.eng.srt"], None, "a.v1.eng.srt"),
        ("a.wav", ["a.en.srt", "a.json"], None, "a.json"),
    ],
)
def test_alignment_takes_the_file_with_the_closest_name(audio, file_names, channel, expected_name):
    for name in file_names:
        Path(name).write_text('{"segments": []}')  # Only the content of JSON is looked at.
    assert find_transcripts(Path(audio), "words", channel)[0].samefile(expected_name)


def test_preferred_suffixes_come_first_except_in_another_language():
    names = ["a.en.vtt", "a.srt", "a.txt", "a.de.vtt"]
    for name in names:
        Path(name).touch()
    transcripts = find_transcripts(Path("a.wav"), "words", preferred_suffixes=[".vtt", ".srt"])
    assert [path.name for path in transcripts] == names


def test_a_new_transcript_is_found_although_the_folders_time_has_not_changed():
    with pytest.raises(NoTranscriptError):
        find_transcripts(Path("a.wav"), "words")
    stat = Path().stat()
    Path("a.txt").touch()
    os.utime(Path(), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert find_transcripts(Path("a.wav"), "words") == [Path("a.txt")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.srt",
            "1\r\n00:00:00,000 --> 00:00:03,021\r\n"
            "{\\an8}<i>she had</i>\r\nyour\r\n2\r\n"
            "00:00:03,1 --> 00:00:04,0\r\n- 2 suits\r\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE no\n\nintro\n00:01.000 --> 00:02.000 line:0\n"
            "<v Ann Lee>she had&nbsp;your\n\n00:02.000 --> 00:03.000\n"
            "she had&nbsp;your\n2<00:02.500><c> suits</c>\n",
        ),
    ],
)
def test_a_subtitle_file_gives_only_its_spoken_words(name, content):
    Path(name).write_bytes(content.encode("utf-8-sig"))
    text = join_spoken_lines(list_subtitles(read_subtitle_file(Path(name))))
    assert list_words(text) == ["she", "had", "your", "2", "suits"]


@pytest.mark.parametrize(
    ("transcript", "spoken_text"),
    [
        ("HOST: She had (laughs)\nGUEST 2: your suit", "She had your suit"),
        ("Ann: yes\nDr. Bo Li: no", "yes no"),
        ("Listen: it is 1984", "Listen it is 1984"),
        ("so HOST: yes (and twice) (clears throat) *sighs*", "so yes and twice"),
        ("[laughs the water\nis cold [door slams]", "the water is cold"),
        ("the [water is\ncold] now", "the water is cold now"),
        ("a <unk> b <she had your suit> c < d", "a b she had your suit c d"),
        ('<font color="red">go</font> home', "go home"),
        ("(crying) (crime pays)", "crime pays"),
        ("Th- the well-known", "Th- the well-known"),
    ],
)
def test_training_leaves_out_speaker_labels_and_non_speech_annotations(transcript, spoken_text):
    assert list_words(transcript) == spoken_text.lower().split()


def test_a_word_fragment_is_pronounced_as_the_start_of_a_word():
    (token,) = Tokenizer(Lexicon()).tokenize("th-")
    pronunciations = token.readings[0][0]
    assert ("TH",) in pronunciations
    assert ("DH",) in pronunciations
    assert not token.oov_phones
