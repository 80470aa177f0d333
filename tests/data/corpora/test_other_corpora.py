"""Corpora in other formats and phone sets than TIMIT's."""

import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import layouts
import numpy as np
import pytest
import soundfile
import soxr
from conftest import assert_same_run, fold, to_ipa

from speech import SpeechError
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import GENERATED_MARKER, find_timit_tree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus

ROOT = Path("corpus")


@pytest.fixture(scope="module")
def spoken(corpus_root):
    splits = read_corpus(find_timit_tree(corpus_root)).splits
    return splits["train"] + splits["dev"] + splits["test"]


def read(source="auto", root=ROOT, **changes):
    settings = DataSettings(source, str(root), **changes)
    return read_corpus(locate_corpus(settings), settings)


def everything(corpus):
    return [utterance for members in corpus.splits.values() for utterance in members]


def content(corpus):
    return {
        name: sorted((u.speaker, u.digest, u.phones) for u in members)
        for name, members in corpus.splits.items()
    }


def test_every_layout_gives_the_same_utterances_and_phones(speech, spoken):
    dictionary, found = str(layouts.write_dictionary("words.dict", spoken)), []
    for layout in layouts.WORD_LAYOUTS:
        layout(Path(layout.__name__), spoken)
        found.append(read(root=layout.__name__, dictionary=dictionary))
        assert "No damage" in speech("check", layout.__name__, "--dictionary", dictionary).out
    assert [corpus.kind for corpus in found] == ["librispeech", "folder", "folder", "kaldi"]
    assert all(content(corpus) == content(found[0]) for corpus in found)
    said = {u.digest: tuple(p.upper() for p in u.phones if p not in ("h#", "pau")) for u in spoken}
    assert {u.digest: u.phones for u in everything(found[0])} == said


def test_real_librispeech_loses_no_utterance(real_data):
    corpus = read(root=real_data / "librispeech")
    assert (len(everything(corpus)), corpus.problems, len(corpus.inventory)) == (18, [], 40)


def test_splits_follow_folders_then_names_then_the_seed(spoken):
    layouts.as_folder(ROOT, spoken)

    def speakers(**changes):
        return {name: {u.speaker for u in own} for name, own in read(**changes).splits.items()}

    drawn = speakers()
    assert [len(own) for own in drawn.values()] == [6, 1, 1] and drawn != speakers(split_seed=3)
    named = speakers(dev_speakers=("MAAX9", "faax9"))
    assert named["dev"] == {"maax9", "faax9"} and len(named["test"]) == 1
    with pytest.raises(SpeechError, match=r"no training speaker maax\. Did you mean maax9"):
        speakers(test_speakers=("maax",))
    (ROOT / "test-other").mkdir()
    (ROOT / "fabx9").rename(ROOT / "test-other/fabx9")
    assert speakers()["test"] == {"fabx9"}
    with pytest.raises(SpeechError, match="a test folder of its own"):
        speakers(test_speakers=("maax9",))


def test_one_speaker_is_split_by_utterance_and_says_so(spoken):
    for u in spoken:
        layouts.write_audio(ROOT / f"{u.digest}.wav", u.read()).with_suffix(".txt").write_text("a")
    corpus = read()
    assert [len(members) for members in corpus.splits.values()] == [20, 2, 2]
    assert "split by utterance" in corpus.deviations()[0]


@pytest.mark.parametrize(
    "form", ["htk", "xlabel", "audacity", "phn", "phn at 44.1 kHz", "textgrid"]
)
def test_timed_labels_of_any_form_rate_and_channels(spoken, form):
    u = spoken[0]
    stereo = np.tile(soxr.resample(u.read(), 16000, 44100), (2, 1)).T
    line = {
        "htk": lambda a, b, p: f"{round(a * 1e7)} {round(b * 1e7)} {p} -31.5 word",
        "xlabel": lambda a, b, p: f" {b:.6f} 121 {p}",
        "audacity": lambda a, b, p: f"{a:.6f}\t{b:.6f}\t{p}".replace(".", ","),
        "phn": lambda a, b, p: f"{round(a * 16000)} {round(b * 16000)} {p}",
        "phn at 44.1 kHz": lambda a, b, p: f"{round(a * 44100)} {round(b * 44100)} {p}",
    }.get(form)
    audio, phones = layouts.write_audio(ROOT / "a.wav", stereo, 44100), list(map(to_ipa, u.phones))
    rows = [(*times, phone) for times, phone in zip(u.times.tolist(), phones, strict=True)]
    if line:
        header = ["signal a", "#"] if form == "xlabel" else []
        text = "\r\n".join([*header, *(line(*row) for row in rows)])
        audio.with_suffix(".phn" if "phn" in form else ".lab").write_text(text, encoding="utf-16")
    else:
        layouts.write_grid(audio.with_suffix(".TextGrid"), {"Phones": rows}, u.samples / 16000)
    (found,) = everything(read("folder"))
    assert found.phones == tuple(unicodedata.normalize("NFC", phone) for phone in phones)
    np.testing.assert_allclose(found.times, u.times, atol=1e-3)
    assert (
        abs(found.samples - u.samples) <= 1
        and np.abs(found.read()[:9000] - u.read()[:9000]).max() < 0.02
    )


def test_a_long_phone_tier_is_cut_at_its_pauses(spoken):
    samples, spans = layouts.joined(spoken * 2)
    rows = [
        (start + a, start + b, phone)
        for u, (start, _) in zip(spoken * 2, spans, strict=True)
        for (a, b), phone in zip(u.times.tolist()[1:-1], u.phones[1:-1], strict=True)
    ]
    audio = layouts.write_audio(ROOT / "long.wav", samples + np.linspace(0, 0.1, len(samples)))
    layouts.write_grid(audio.with_suffix(".TextGrid"), {"MAU": rows}, len(samples) / 16000)
    pieces = sorted(everything(read(tier="MAU")), key=lambda u: u.start)
    starts = [
        u.start + a
        for u in pieces
        for p, (a, _) in zip(u.phones, u.times, strict=True)
        if p != "sil"
    ]
    assert len(pieces) == 2 * len(spoken)
    assert starts == pytest.approx([start for start, _, phone in rows if phone != "pau"], abs=1e-4)
    assert "has no tier mau2, only MAU" in read(tier="mau2").problems[0]


def test_case_is_kept_and_unicode_forms_are_one_phone(spoken):
    labels = ["S s \u00e3 t\u0361ʃ", "a\u0303 9 r\\", "s S", "s ʔ", "s S s"]
    for u, speaker, text in zip(spoken, "aabcd", labels, strict=False):
        audio = layouts.write_audio(ROOT / speaker / f"{u.audio.stem}.wav", u.read())
        audio.with_suffix(".phn").write_text(text, encoding="utf-8")
    corpus = read("folder", dev_speakers=("c",), test_speakers=("d",))
    assert corpus.inventory.phones == ("9", "S", "r\\", "s", "sil", "t\u0361ʃ", "\u00e3")
    assert "errors in dev: ʔ" in corpus.summary()
    Path("phones.txt").write_text("<eps> 0\ns 1\nS 2\n#0 3")
    with pytest.raises(SpeechError, match="lacks phones of the training set: 9"):
        read("folder", phones="phones.txt", dev_speakers=("c",), test_speakers=("d",))


def test_a_list_of_phones_can_keep_the_stress(spoken):
    for u in spoken:
        layouts.write_audio(ROOT / u.speaker / f"{u.id}.wav", u.read()).with_suffix(
            ".lab"
        ).write_text("above")
    Path("phones.txt").write_text("AH0 AH1 B V")
    assert everything(read())[0].phones == ("AH", "B", "AH", "V")
    assert everything(read(phones="phones.txt"))[0].phones == ("AH0", "B", "AH1", "V")


@pytest.mark.parametrize(
    ("source", "channel"),
    [
        ("flac -c -d -s {} |", None),
        ("/opt/bin/sph2pipe -f wav -p -c 2 {} |", 1),
        ("ffmpeg -threads 1 -i '{}' -ar 16000 -map_channel 0.0.0  -f wav -threads 1 pipe:1 |", 0),
        ("touch ran; cat {} |", "refused"),
        ("sox {} -t wav - speed 0.9 |", "refused"),
    ],
)
def test_a_command_in_wav_scp_is_never_run(spoken, source, channel):
    wave = spoken[0].read()
    both = np.stack([wave, wave[::-1]], axis=1)
    audio = layouts.write_audio(ROOT / "a.flac", both).resolve()
    (ROOT / "wav.scp").write_text(f"a {source.format(audio)}")
    (ROOT / "text").write_text("a she")
    corpus = read()
    assert not Path("ran").exists()
    if channel == "refused":
        assert "wav.scp, at a: a command, and commands are never run" in corpus.problems[0]
    else:
        expected = both.mean(1) if channel is None else both[:, channel]
        np.testing.assert_array_equal(everything(corpus)[0].read(), expected)


def edit(name, change):
    def damage():
        path = next(ROOT.rglob(name))
        path.write_text(change(path.read_text()))

    return damage


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        (layouts.as_folder, lambda: next(ROOT.rglob("*.lab")).unlink(), "has no .lab"),
        (layouts.as_folder, lambda: next(ROOT.rglob("*.wav")).unlink(), "audio file is missing"),
        (layouts.as_folder, edit("*.lab", lambda _: "\n"), "its transcript is empty"),
        (layouts.as_librispeech, lambda: next(ROOT.rglob("*.flac")).unlink(), "the audio of"),
        (
            layouts.as_librispeech,
            edit("*.txt", lambda t: t.partition("\n")[2]),
            "has a line for it",
        ),
        (layouts.as_long_textgrids, edit("*.TextGrid", lambda t: t[:900]), "TextGrid: "),
        (layouts.as_kaldi, edit("text", lambda t: t.partition("\n")[2]), "text: has no line for"),
        (layouts.as_kaldi, edit("segments", lambda t: t.rpartition(" ")[0] + " 999"), "cannot lie"),
        (layouts.as_kaldi, edit("segments", lambda t: t + "x"), "segments: needs a line"),
    ],
)
def test_damage_is_named(speech, spoken, layout, damage, message):
    layout(ROOT, spoken)
    damage()
    report = speech("check", ROOT, fails=True).out
    assert "damage found (1)" in report and message in report


def test_a_long_recording_is_not_decoded_again_for_each_segment(speech, tiny, spoken, monkeypatch):
    layouts.as_kaldi(ROOT, spoken)
    decoded, decode = Counter(), soundfile.SoundFile.read

    def counting(self, *arguments, **options):
        block = decode(self, *arguments, **options)
        decoded["samples"] += len(block)
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", counting)
    speech(
        "train",
        *tiny,
        f"data.root={ROOT}",
        "data.cache_dir=cache",
        "loss=ctc",
        "trainer.max_steps=1",
    )
    lengths = sorted(u.samples for u in spoken)
    # Once to check it and once for features, and eight utterances to learn their band.
    assert decoded["samples"] <= 2 * sum(lengths) + sum(lengths[-8:])


def test_the_cache_says_its_size_and_can_be_turned_off(speech, tiny, monkeypatch):
    said = speech("train", *tiny, "data.cache_dir=cache", "hydra.run.dir=cached").err
    size = sum(path.stat().st_size for path in Path("cache").rglob("*.f32"))
    stated = sum(
        float(line.split("take ")[1].split("kB")[0])
        for line in said.splitlines()
        if "take " in line
    )
    assert 1000 * stated == pytest.approx(size, rel=0.01)
    speech("train", *tiny, "data.cache_dir=null", "hydra.run.dir=run")
    speech("evaluate", "run", "data.cache_dir=null", "report=false")
    assert_same_run("cached", "run")
    assert not Path("data").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 0, 9))
    assert "data.cache_dir=null" in speech("train", *tiny, "data.cache_dir=full", fails=True).err


@pytest.mark.parametrize("change", ["flattened", 48, 39])
def test_an_altered_timit_is_named_and_trains_as_a_folder(speech, tiny, corpus_copy, change):
    (corpus_copy / GENERATED_MARKER).unlink()
    for path in list(corpus_copy.glob("*/*/*/*")):
        if change == "flattened":
            path.rename(corpus_copy / f"{path.parent.name}_{path.name}")
        elif path.suffix == ".PHN":
            rows = map(str.split, path.read_text().splitlines())
            path.write_text("".join(f"{a} {b} {fold(p, change) or 'sil'}\n" for a, b, p in rows))
    command = ["train", *tiny, f"data.root={corpus_copy}", "trainer.max_steps=1"]
    error = speech(*command, fails=True).err
    assert ("flattened into one" if change == "flattened" else f"folded to {change}") in error
    assert "data=folder" in error and "by utterance" not in speech(*command, "data=folder").err
