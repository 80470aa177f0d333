"""The formats other than TIMIT's: folders, TextGrids, Kaldi, LibriSpeech and speechocean762."""

import json
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
import soundfile
import soxr
from conftest import to_ipa
from corpus_helpers import count_utterances, list_utterances, read_any_format, read_timit_format

from speech import SpeechError
from speech.data.corpora import checking
from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.reading import ReaderContext
from speech.text.transcripts import find_transcripts

ROOT = Path("corpus")


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return list_utterances(read_timit_format(corpus_root))


def describe_splits(corpus):
    """Return what must be equal in every format. The ids and the order may differ."""
    return {
        name: sorted((utterance.speaker, utterance.digest, utterance.phones) for utterance in split)
        for name, split in corpus.splits.items()
    }


def test_every_layout_gives_the_same_utterances_and_phones(speech, utterances):
    dictionary = str(layouts.write_dictionary("words.dict", utterances))
    corpora = []
    for write_layout in layouts.WORD_LAYOUTS:
        root = Path(write_layout.__name__)
        write_layout(root, utterances)
        corpora.append(read_any_format(root, dictionary=dictionary))
        assert "No damage" in speech("check", root, "--dictionary", dictionary).out

    assert [corpus.kind for corpus in corpora] == ["librispeech", "folder", "folder", "kaldi"]
    for corpus in corpora[1:]:
        assert describe_splits(corpus) == describe_splits(corpora[0])

    expected_phones = {}
    for utterance in utterances:
        speech_phones = [phone for phone in utterance.phones if phone not in ("h#", "pau")]
        expected_phones[utterance.digest] = tuple(phone.upper() for phone in speech_phones)
    phones = {utterance.digest: utterance.phones for utterance in list_utterances(corpora[0])}
    assert phones == expected_phones


def test_real_librispeech_loses_no_utterance(real_data):
    corpus = read_any_format(real_data / "librispeech")
    assert len(list_utterances(corpus)) == 18
    assert corpus.problems == []
    assert len(corpus.inventory) == 40


def format_label_line(form, start, end, phone):
    """Return a line of a label file in the given form. `start` and `end` are in seconds."""
    line_by_form = {
        "htk": f"{round(start * 1e7)} {round(end * 1e7)} {phone} -31.5 word",
        "xlabel": f" {end:.6f} 121 {phone}",
        "audacity": f"{start:.6f}\t{end:.6f}\t{phone}".replace(".", ","),
        "phn": f"{round(start * 16000)} {round(end * 16000)} {phone}",
        "phn at 44.1 kHz": f"{round(start * 44100)} {round(end * 44100)} {phone}",
    }
    return line_by_form[form]


@pytest.mark.parametrize(
    "form", ["htk", "xlabel", "audacity", "phn", "phn at 44.1 kHz", "textgrid"]
)
def test_timed_labels_of_any_form_are_read_beside_stereo_audio_at_another_rate(utterances, form):
    original = utterances[0]
    stereo_samples = np.tile(soxr.resample(original.read(), 16000, 44100), (2, 1)).T
    audio_path = layouts.write_audio(ROOT / "a.wav", stereo_samples, 44100)
    phones = [to_ipa(phone) for phone in original.phones]
    intervals = [
        (start, end, phone)
        for (start, end), phone in zip(original.times.tolist(), phones, strict=True)
    ]
    if form == "textgrid":
        grid_path = audio_path.with_suffix(".TextGrid")
        layouts.write_grid(grid_path, {"Phones": intervals}, original.sample_count / 16000)
    else:
        lines = ["signal a", "#"] if form == "xlabel" else []
        lines += [format_label_line(form, *interval) for interval in intervals]
        label_path = audio_path.with_suffix(".phn" if "phn" in form else ".lab")
        label_path.write_text("\r\n".join(lines), encoding="utf-16")

    (utterance,) = list_utterances(read_any_format(ROOT, "folder"))
    assert utterance.phones == tuple(unicodedata.normalize("NFC", phone) for phone in phones)
    np.testing.assert_allclose(utterance.times, original.times, atol=1e-3)
    assert abs(utterance.sample_count - original.sample_count) <= 1
    assert np.abs(utterance.read()[:9000] - original.read()[:9000]).max() < 0.02


def test_a_long_phone_tier_is_cut_at_its_pauses(utterances):
    originals = utterances * 2
    samples, spans = layouts.joined(originals)
    intervals = []
    for original, (offset, _) in zip(originals, spans, strict=True):
        for phone, (start, end) in zip(original.phones, original.times.tolist(), strict=True):
            if phone != "h#":
                intervals.append((offset + start, offset + end, phone))
    # The ramp keeps the two copies of each utterance from being duplicate audio.
    ramp = np.linspace(0, 0.1, len(samples))
    audio_path = layouts.write_audio(ROOT / "long.wav", samples + ramp)
    layouts.write_grid(
        audio_path.with_suffix(".TextGrid"), {"MAU": intervals}, len(samples) / 16000
    )

    pieces = list_utterances(read_any_format(ROOT, tier="MAU"))
    phone_starts = []
    for piece in sorted(pieces, key=lambda piece: piece.start):
        for phone, (start, _) in zip(piece.phones, piece.times, strict=True):
            if phone != "sil":
                phone_starts.append(piece.start + start)
    expected_starts = [start for start, _, phone in intervals if phone != "pau"]
    assert len(pieces) == len(originals)
    assert phone_starts == pytest.approx(expected_starts, abs=1e-4)
    assert "has no tier mau2, only MAU" in read_any_format(ROOT, tier="mau2").problems[0]


@pytest.mark.parametrize("tier", ["Ann", "words", "phones"])
def test_no_utterance_of_a_textgrid_starts_before_the_audio(utterances, tier, caplog):
    layouts.write_audio(ROOT / "a.wav", np.resize(utterances[0].read(), 16000))
    (ROOT / "a.TextGrid").write_text(
        f'"ooTextFile" "TextGrid" -1 1 <exists> 1 "IntervalTier" "{tier}" -1 1 3\n'
        '-1 -0.5 "gone" -0.5 0.5 "a" 0.5 1 "b"'
    )
    context = ReaderContext(ROOT)
    pieces = list(checking.check_utterances(read_folder(context), context))

    assert not context.findings.problems
    assert "left out: gone" in caplog.text
    assert pieces[0].start == 0
    assert sum(piece.sample_count for piece in pieces) == 16000
    assert " ".join(piece.words or " ".join(piece.phones) for piece in pieces) == "a b"
    if tier == "phones":
        assert pieces[0].times.tolist() == [[0, 0.5], [0.5, 1]]


def test_training_prefers_a_textgrid_and_alignment_prefers_plain_text(utterances):
    audio_path = layouts.write_audio(ROOT / "a.wav", utterances[0].read())
    layouts.write_grid(ROOT / "a.TextGrid", {"Ann": [(0, 0.5, "from the grid")]}, 0.5)
    (ROOT / "a.txt").write_text("from the text")
    (utterance,) = read_folder(ReaderContext(ROOT))
    assert utterance.words == "from the grid"
    assert find_transcripts(audio_path, "words") == [ROOT / "a.txt", ROOT / "a.TextGrid"]


def write_stereo_kaldi_directory(samples, command):
    """Write one recording, with `command` as its entry in wav.scp. Return its two channels."""
    stereo_samples = np.stack([samples, samples[::-1]], axis=1)
    audio_path = layouts.write_audio(ROOT / "a.flac", stereo_samples).resolve()
    (ROOT / "wav.scp").write_text(f"a {command.format(audio_path)}")
    (ROOT / "text").write_text("a she")
    return stereo_samples


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("flac -c -d -s {} |", None),
        ("/opt/bin/sph2pipe -f wav -p -c 2 {} |", 1),
        ("ffmpeg -threads 1 -i '{}' -ar 16000 -map_channel 0.0.0  -f wav -threads 1 pipe:1 |", 0),
    ],
)
def test_a_decoding_command_in_wav_scp_gives_its_file_and_channel(utterances, command, channel):
    stereo_samples = write_stereo_kaldi_directory(utterances[0].read(), command)
    (utterance,) = list_utterances(read_any_format(ROOT))
    expected_samples = stereo_samples.mean(1) if channel is None else stereo_samples[:, channel]
    np.testing.assert_array_equal(utterance.read(), expected_samples)


@pytest.mark.parametrize("command", ["touch ran; cat {} |", "sox {} -t wav - speed 0.9 |"])
def test_any_other_command_in_wav_scp_is_refused_and_never_run(utterances, command):
    write_stereo_kaldi_directory(utterances[0].read(), command)
    corpus = read_any_format(ROOT)
    assert not Path("ran").exists()
    assert "wav.scp, at a: a command, and commands are never run" in corpus.problems[0]


@pytest.mark.slow
def test_a_long_recording_is_not_decoded_again_for_each_segment(
    speech, tiny, utterances, monkeypatch
):
    layouts.as_kaldi(ROOT, utterances)
    decoded = Counter()
    real_read = soundfile.SoundFile.read

    def read_and_count(self, *arguments, **options):
        block = real_read(self, *arguments, **options)
        decoded["samples"] += len(block)
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", read_and_count)
    options = [f"data.root={ROOT}", "data.cache_dir=cache", "loss=ctc", "trainer.max_steps=1"]
    speech("train", *tiny, *options)

    # Each utterance is decoded to check it, and again for its features. Eight of them are decoded
    # a third time, to measure the corpus's bandwidth.
    lengths = sorted(utterance.sample_count for utterance in utterances)
    assert decoded["samples"] <= 2 * sum(lengths) + sum(lengths[-8:])


def test_speechocean_gives_the_expected_phones_and_gains_a_dev_split(utterances):
    utterances = [
        replace(utterance, speaker=f"{number:04}")
        for number, utterance in enumerate(utterances[:12])
    ]
    layouts.as_kaldi(ROOT / "train", utterances[:10])
    layouts.as_kaldi(ROOT / "test", utterances[10:])
    words = [
        {"text": "WE", "phones": "W IY0", "phones-accuracy": [2.0, 1.6]},
        {"text": "ARE", "phones": ["AA1", "R"], "phones-accuracy": [1.8, 0]},
    ]
    scores = {utterance.id: {"total": 8, "words": words} for utterance in utterances[1:]}
    scores_path = ROOT / "resource/scores.json"
    scores_path.parent.mkdir()
    scores_path.write_text(json.dumps(scores))

    corpus = read_any_format(ROOT, "speechocean")
    assert count_utterances(corpus) == {"train": 5, "dev": 4, "test": 2}
    assert corpus.split("train")[0].phones == ("W", "IY", "AA", "R")
    assert corpus.split("train")[0].mispronounced == (1, 3)
    assert f"lacks scores of {utterances[0].id}" in corpus.problems[0]

    scores_path.write_text('{"a": {"words": [{"text": "WE"}]}}')
    with pytest.raises(SpeechError, match=r"scores.json: is not .* at a.words.0.phones"):
        read_any_format(ROOT, "speechocean")


def delete_file(pattern):
    return lambda: next(ROOT.rglob(pattern)).unlink()


def edit_file(pattern, edit_text):
    def damage():
        path = next(ROOT.rglob(pattern))
        path.write_text(edit_text(path.read_text()))

    return damage


def remove_first_line(text):
    return text.partition("\n")[2]


def make_last_segment_too_long(text):
    return text.rpartition(" ")[0] + " 999"


def rename_first_segments_recording(text):
    return text.replace(" all ", " lost ", 1)


@pytest.mark.parametrize(
    ("write_layout", "damage", "message"),
    [
        (layouts.as_folder, delete_file("*.lab"), "has no .lab"),
        (layouts.as_folder, delete_file("*.wav"), "audio file is missing"),
        (layouts.as_folder, edit_file("*.lab", lambda text: "\n"), "its transcript is empty"),
        (layouts.as_librispeech, delete_file("*.flac"), "the audio of"),
        (layouts.as_librispeech, edit_file("*.txt", remove_first_line), "has a line for it"),
        (layouts.as_long_textgrids, edit_file("*.TextGrid", lambda text: text[:900]), "TextGrid: "),
        (layouts.as_kaldi, edit_file("text", remove_first_line), "text: has no line for"),
        (layouts.as_kaldi, edit_file("segments", make_last_segment_too_long), "cannot lie"),
        (
            layouts.as_kaldi,
            edit_file("segments", lambda text: text + "x"),
            "segments: needs a line",
        ),
        (
            layouts.as_kaldi,
            edit_file("segments", rename_first_segments_recording),
            "wav.scp: has no line for lost.",
        ),
    ],
)
def test_damage_is_named(speech, utterances, write_layout, damage, message):
    write_layout(ROOT, utterances)
    damage()
    report = speech("check", ROOT, fails=True).out
    assert "damage found (1)" in report
    assert message in report


def test_the_progress_bar_says_that_the_corpus_is_being_read(utterances, monkeypatch, capsys):
    real_tqdm = checking.tqdm

    def show_at_once(*arguments, **options):
        return real_tqdm(*arguments, **{**options, "disable": False, "delay": 0})

    monkeypatch.setattr(checking, "tqdm", show_at_once)
    layouts.as_folder(ROOT, utterances[:1])
    read_any_format(ROOT)
    assert "Reading:" in capsys.readouterr().err
