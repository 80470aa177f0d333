"""Recordings, flat or in speaker folders, each with a .TextGrid, .phn, .lab or .txt beside it."""

import itertools
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, format_list, setting
from speech.files import walk_folder
from speech.logs import log_warnings
from speech.text.intervals import Interval, cut_at_pauses, tiers_by_speaker
from speech.text.phone_sets import SILENCE, canonical
from speech.text.textgrids import read_textgrid
from speech.text.timed_lines import timed_labels, without_times

_LABELS = (".textgrid", ".phn", ".lab", ".txt")  # The first that is there is used.
_TIMIT_NAME = re.compile(r"(?:^|[-_])([mf][a-z]{3}\d)[-_]s[aix]\d+$")
_NOT_A_NAME = re.compile(r"|words?|text|transcript(ion)?s?|utterances?|sentences?|ortho?\w*")
_SLACK = 0.05  # Seconds by which labels may overlap, or overrun the audio.


def read_folder(reading: ReaderContext) -> Iterator[Utterance]:
    for folder, names in walk_folder(reading.root):
        files: dict[str, dict[str, str]] = defaultdict(dict)
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            while stem.lower().endswith(AUDIO_SUFFIXES):  # as in a.WAV.wav, or a.wav.txt
                stem = stem.rpartition(".")[0]
            files[unicodedata.normalize("NFC", stem).lower()].setdefault(dot + suffix.lower(), name)
        part, place = reading.part_of(folder), folder.relative_to(reading.root).parts
        for stem, own in files.items():
            audio = next((folder / own[s] for s in AUDIO_SUFFIXES if s in own), None)
            labels = next((folder / own[s] for s in _LABELS if s in own), None)
            with reading.noting_faults():
                if audio and labels:
                    timit = _TIMIT_NAME.search(stem)
                    speaker = timit[1] if timit else folder.name
                    whole = Utterance("/".join([*place, audio.stem]), speaker, audio, part=part)
                    yield from _labelled_parts(whole, labels, reading)
                elif audio:
                    raise CorpusError(f"{audio}: has no .lab, .txt, .phn or .TextGrid. Add one.")
                elif labels and labels.suffix.lower() != ".txt":  # That may be a README.
                    raise CorpusError(f"{labels}: its audio file is missing. Restore it.")


def _labelled_parts(whole: Utterance, labels: Path, reading: ReaderContext) -> list[Utterance]:
    suffix = labels.suffix.lower()
    if suffix == ".textgrid":
        return textgrid_segments(whole, labels, reading)
    text = reading.index.text(labels)
    if suffix != ".txt" and re.search(r"^\s*\d\S*\s+\d", text, re.MULTILINE):
        rate, seconds = reading.index.rate_and_seconds(whole.audio)
        if (phones := timed_labels(text, labels, rate, seconds)) is not None:
            return _with_phones(whole, phones, labels, seconds)
    if suffix == ".phn":
        return [replace(whole, phones=tuple(map(canonical, text.split())))]
    return [replace(whole, words=without_times(text, "words"))]


def textgrid_segments(
    whole: Utterance, path: Path, reading: ReaderContext, prefer_words: bool = False
) -> list[Utterance]:
    tiers, wanted = _tiers_within_audio(path), reading.settings.tier
    seconds = reading.index.rate_and_seconds(whole.audio)[1]

    def named(kind: str) -> dict[str, list[Interval]]:
        return {name or whole.speaker: tier for name, tier in tiers_by_speaker(tiers, kind).items()}

    def of(speaker: str) -> Utterance:
        own_id = whole.id if speaker == whole.speaker else f"{whole.id}/{speaker}"
        return replace(whole, id=own_id, speaker=speaker)

    tiers.pop("doubtful", None)  # An alignment of ours may have been corrected and given back.
    found = named(re.escape(wanted) if wanted else "phones?")
    is_blank = not wanted and not any(i.label for tier in found.values() for i in tier)
    if found and not ((prefer_words or is_blank) and named("words?")):
        shared = len(found) > 1
        return [u for s, t in found.items() for u in _with_phones(of(s), t, path, seconds, shared)]
    if wanted:
        raise CorpusError(
            f"{path}: has no tier {wanted}, only {', '.join(tiers)}. Check {setting('tier')}."
        )
    spans = []
    if found := named("words?"):
        for speaker, tier in found.items():
            for piece in cut_at_pauses([i for i in tier if i.label], seconds, len(found) > 1):
                words = " ".join(interval.label for interval in piece).strip()
                spans.append((speaker, Interval(piece[0].start, piece[-1].end, words)))
    else:
        for name, tier in tiers.items():
            speaker = whole.speaker if _NOT_A_NAME.fullmatch(name.lower()) else name
            spans += [(speaker, interval) for interval in tier if interval.label]
    if not spans:
        raise CorpusError(f"{path}: all its intervals are empty. Label them, or move it away.")
    return [replace(_span(of(s), start, end), words=words) for s, (start, end, words) in spans]


def _tiers_within_audio(path: Path) -> dict[str, list[Interval]]:
    """Praat allows negative times, but a recording starts at 0."""
    tiers = read_textgrid(path)
    if lost := [i.label for tier in tiers.values() for i in tier if i.label and _too_early(i)]:
        log_warnings(
            path, [f"these end before the audio starts, and are left out: {format_list(lost)}"]
        )
    return {
        name: [i._replace(start=max(i.start, 0.0)) for i in tier if not _too_early(i)]
        for name, tier in tiers.items()
    }


def _too_early(interval: Interval) -> bool:
    return interval.start < 0 and interval.end <= 0


def _span(whole: Utterance, start: float, end: float) -> Utterance:
    return replace(whole, id=f"{whole.id}@{start:09.3f}", start=start, end=end)


def _with_phones(
    whole: Utterance, tier: list[Interval], source: Path, seconds: float, shared: bool = False
) -> list[Utterance]:
    phones = [Interval(start, end, canonical(label)) for start, end, label in tier]
    spoken = [interval for interval in phones if interval.label != SILENCE]
    if not spoken:
        raise CorpusError(f"{source}: holds no phones. Label it, or move it away.")
    for before, (start, end, label) in itertools.pairwise([Interval(0, 0, ""), *spoken]):
        if end < start or start < max(before.end - _SLACK, before.start) or end > seconds + _SLACK:
            raise CorpusError(
                f"{source}: '{label}' from {start:.3f} to {end:.3f} s is out of order, or does not "
                f"fit audio of {seconds:.3f} s. Correct its times."
            )
        if len(label.split()) > 1:
            raise CorpusError(f"{source}: '{label}' at {start:.3f} s is not one phone. Split it.")
    utterances = []
    for piece in cut_at_pauses(spoken, seconds, shared):
        first, last = piece[0].start, piece[-1].end
        times = np.array([interval[:2] for interval in piece])
        own = whole if first < 0.002 and last > seconds - 0.002 else _span(whole, first, last)
        labels = tuple(sys.intern(interval.label or SILENCE) for interval in piece)
        utterances.append(replace(own, phones=labels, times=times - own.start))
    return utterances
