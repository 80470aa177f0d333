import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import fold, to_ipa
from layouts import words_of
from praatio import textgrid

from speech.audio.reading import read_audio
from speech.errors import AlignmentError
from speech.text.timit import CLOSURE_OF


@pytest.fixture
def dictionary(test_split):
    """The generated words with no closures, each after a wrong pronunciation."""
    lines = []
    for u in test_split:
        for word, start, end in words_of(u):
            phones = [p for p, at in zip(u.phones, u.starts, strict=True) if start <= at < end]
            spoken = " ".join(phone for phone in phones if phone not in CLOSURE_OF.values())
            lines += [f"{word.upper()}  S IY1 S IY0 S", f"{word.upper()}(2)  {spoken.upper()}"]
    Path("words.dict").write_text("\n".join([";;; comment", *lines]))
    return "words.dict"


def test_words_align_from_timits_own_text_files(speech, trained_run, test_split, dictionary):
    folder = test_split[0].audio.parent
    output = speech(
        "align",
        trained_run,
        *(u.audio for u in test_split[:8]),
        "--out",
        "out",
        "--dictionary",
        dictionary,
    )
    misses = []
    for utterance in test_split[:8]:
        assert utterance.audio.parent == folder
        grid = textgrid.openTextgrid(f"out/{utterance.audio.stem}.TextGrid", False)
        assert grid.tierNames == ("words", "phones")
        assert grid.maxTimestamp == pytest.approx(utterance.sample_count / 16000)
        for found, (word, start, end) in zip(
            grid.getTier("words").entries, words_of(utterance), strict=True
        ):
            assert found.label.lower() == word
            misses += [found.start - start / 16000, found.end - end / 16000]
    assert np.mean(np.abs(misses) <= 0.02) > 0.8 and "fits it badly" not in output.err


@pytest.mark.parametrize("form", ["phn", "htk", "xlabel", "plain", "folded"])
def test_exactly_the_given_phones_come_back(speech, trained_run, test_split, form):
    utterance, phones = test_split[0], list(test_split[0].phones)
    if form == "folded":
        phones = [fold(phone, 39) or "q" for phone in phones[1:-1]]
    text = {
        "phn": "".join(f"5 1 {phone}\r\n" for phone in phones),
        "htk": "".join(f"0 100000 {phone} -12.5\n" for phone in phones),
        "xlabel": "signal a\nnfields 1\n#\n" + "".join(f" 0.1 121 {phone}\n" for phone in phones),
    }.get(form, " ".join(phones))
    shutil.copy(utterance.audio, "a.wav")
    Path("a.PHN" if form == "phn" else "a.lab").write_text(text, encoding="utf-16")
    speech("align", trained_run, "a.wav", "--from", "phones", "--format", "json", "--out", "out")
    found = json.loads(Path("out/a.json").read_text())["phones"]
    assert [segment["phone"] for segment in found] == phones
    true = utterance.starts[1:-1] if form == "folded" else utterance.starts
    assert np.mean(np.abs([s["start"] for s in found] - true / 16000) <= 0.02) > 0.8


def test_a_long_pause_between_words(recognizer, test_split, dictionary):
    one, two = test_split[:2]
    audio = np.concatenate([read_audio(one.audio), np.zeros(400_000), read_audio(two.audio)])
    text = " ".join(word for word, *_ in words_of(one) + words_of(two))
    found = recognizer.align(audio, text, 16000, dictionary=dictionary).words[len(words_of(one))]
    assert found.start == pytest.approx(
        (one.sample_count + 400_000 + words_of(two)[0][1]) / 16000, abs=0.05
    )


def test_a_wrong_transcript_is_flagged_and_an_impossible_one_refused(recognizer, test_split):
    assert not recognizer.align_phones(test_split[0].audio, test_split[0].phones).fits_badly
    assert recognizer.align_phones(test_split[0].audio, test_split[1].phones).fits_badly
    for text, message in (("she had " * 200, "cannot fit"), (" ... ", "is empty")):
        with pytest.raises(AlignmentError, match=message):
            recognizer.align(test_split[0].audio, text)
    with pytest.raises(AlignmentError, match="takes up to 24"):
        soundfile.write("day.flac", np.zeros(25 * 3600 * 1000, np.int16), 1000)
        recognizer.align("day.flac", "she")
    with pytest.raises(AlignmentError, match="not the model's phones: xx"):
        recognizer.align_phones(test_split[0].audio, "aa xx")


def test_missing_transcripts_and_words_are_reported(speech, trained_run, test_split):
    for name, text in (("good", "She had."), ("odd", "She zzyx 42 zzyx"), ("bare", None)):
        shutil.copy(test_split[0].audio, f"{name}.wav")
        if text:
            Path(f"{name}.txt").write_text(text)
    error = speech("align", trained_run, ".", "--out", "out", fails=True).err
    assert "1 words are not in the dictionary" in error and "Put bare.txt or bare.lab" in error
    assert "good.txt fits it badly" in error
    written = sorted(path.name for path in Path("out").glob("[!.]*"))
    assert written == ["good.TextGrid", "guessed_words.dict", "odd.TextGrid", "summary.csv"]
    Path("out/guessed_words.dict").write_text("zzyx B IY1")
    options = ["--out", "out", "--dictionary", "out/guessed_words.dict", "--phones", "39"]
    assert "not in the dictionary" not in speech("align", trained_run, "odd.wav", *options).err
    assert 'text = "b"' in Path("out/odd.TextGrid").read_text()


def test_aligned_phones_can_be_ipa_or_folded(speech, trained_run, test_split, dictionary):
    def align(*options, fails=False):
        arguments = ["--dictionary", dictionary, "--format", "json", "--out", "out", *options]
        output = speech("align", trained_run, test_split[0].audio, *arguments, fails=fails)
        return output.err if fails else json.loads(next(Path("out").glob("*.json")).read_bytes())

    own = align()
    for name, convert in (("ipa", to_ipa), ("39", lambda phone: fold(phone, 39))):
        expected = [{**s, "phone": convert(s["phone"])} for s in own["phones"]]
        assert align("--phones", name) == {**own, "phones": [s for s in expected if s["phone"]]}
    assert "leave out --phones" in align("--phones", "ipa", "--from", "phones", fails=True)
