"""The same generated speech, written out in each corpus format."""

from pathlib import Path

import numpy as np
import soundfile
from praatio import textgrid

GAP = np.zeros(8000, np.float32)


def words_of(utterance):
    rows = map(str.split, utterance.audio.with_suffix(".WRD").read_text().splitlines())
    return [(word, int(start), int(end)) for start, end, word in rows]


def text_of(utterance):
    return " ".join(word for word, *_ in words_of(utterance))


def write_dictionary(path, utterances, spell=str.upper):
    lines = set()
    for u in utterances:
        for word, start, end in words_of(u):
            phones = [p for p, at in zip(u.phones, u.starts, strict=True) if start <= at < end]
            lines.add(f"{word}\t{' '.join(map(spell, phones))}\n")
    Path(path).write_text("".join(sorted(lines)), encoding="utf-8")
    return Path(path)


def write_audio(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, "PCM_16")
    return path


def write_grid(path, tiers, seconds):
    grid = textgrid.Textgrid(0, seconds)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, seconds))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def joined(utterances):
    """One recording, and each utterance's start and end in it."""
    edges = np.cumsum([0, *(u.samples + len(GAP) for u in utterances)]) + len(GAP)
    spans = [
        (at / 16000, (at + u.samples) / 16000) for at, u in zip(edges, utterances, strict=False)
    ]
    return np.concatenate([GAP, *(part for u in utterances for part in (u.read(), GAP))]), spans


def as_librispeech(root, utterances):
    for number, u in enumerate(utterances):
        name, folder = f"{u.speaker}-1-{number:04}", root / "train-clean-5" / u.speaker / "1"
        write_audio(folder / f"{name}.flac", u.read())
        with (folder / f"{u.speaker}-1.trans.txt").open("a") as chapter:
            print(name, text_of(u).upper(), file=chapter)


def as_folder(root, utterances):
    for u in utterances:
        audio = write_audio(root / u.speaker / f"{u.audio.stem}.wav", u.read())
        audio.with_suffix(".lab").write_text(text_of(u).capitalize() + ".")


def as_long_textgrids(root, utterances):
    for number, some in enumerate((utterances[::2], utterances[1::2])):
        (samples, spans), tiers = joined(some), {}
        for u, span in zip(some, spans, strict=True):
            tiers.setdefault(u.speaker, []).append((*span, text_of(u)))
        audio = write_audio(root / f"session{number}.flac", samples)
        write_grid(audio.with_suffix(".TextGrid"), tiers, len(samples) / 16000)


def as_kaldi(root, utterances):
    samples, spans = joined(utterances)
    write_audio(root / "audio/all.wav", samples)
    tables = {
        "wav.scp": ["all audio/all.wav"],
        "text": [f"{u.id} {text_of(u)}" for u in utterances],
        "utt2spk": [f"{u.id} {u.speaker}" for u in utterances],
        "segments": [f"{u.id} all {a} {b}" for u, (a, b) in zip(utterances, spans, strict=True)],
    }
    for name, lines in tables.items():
        (root / name).write_text("\n".join(lines))


def as_phone_textgrids(root, utterances, spell, tier="phones"):
    for u in utterances:
        audio = write_audio(root / u.speaker / f"{u.audio.stem}.wav", u.read())
        phones = [(*times, spell(p)) for p, times in zip(u.phones, u.times.tolist(), strict=True)]
        spoken = [interval for interval in phones if interval[2] != "sil"]
        write_grid(audio.with_suffix(".TextGrid"), {tier: spoken}, u.samples / 16000)


WORD_LAYOUTS = [as_librispeech, as_folder, as_long_textgrids, as_kaldi]
