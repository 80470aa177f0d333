"""Which recordings a command was given, and what each one's result is named."""

import contextlib
import itertools
import logging
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speech.audio.reading import AUDIO_SUFFIXES, AudioFile
from speech.data.corpora.utterance import Utterance
from speech.errors import SpeechError
from speech.files import is_folder, walk_folder
from speech.inference.alignment.utterances import is_kaldi, kaldi_utterances
from speech.inference.writers.tables import ctm_name

_COMPANIONS = ".txt .lab .phn .wrd .textgrid .srt .vtt .json .dict .html summary.csv".split()

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    audio: Path
    name: str  # unique, and a path within the output folder once it has a suffix
    plain_name: str  # unique too, and of only the characters that CTM allows
    utterances: Sequence[Utterance] = ()  # if a Kaldi directory lists them
    channel: int | None = None
    transcripts: Sequence[Path] = ()  # The first is used.
    words_file: Path | None = None  # Where a model's transcript goes, if it has no other.
    report: bool = False  # Whether it gets a page,
    only_page: bool = False  # and whether its result is there already.

    @property
    def aligns(self) -> bool:
        return bool(self.transcripts or self.utterances)


def recordings_in(folder: Path) -> list[Path]:
    found = (parent / name for parent, names in walk_folder(folder) for name in names)
    return [path for path in found if path.suffix.lower() in AUDIO_SUFFIXES]


def plan_jobs(arguments: Sequence[Path], channel: int | str | None, aligning: bool) -> list[Job]:
    """A folder's tree is mirrored. A folder with no audio stays a job, which will fail by name."""
    wanted, listed = dict[Path, tuple[Path, Path]](), dict[Path, list[Utterance]]()
    for argument in arguments:
        listed |= (own := kaldi_utterances(argument, aligning) if is_kaldi(argument) else {})
        inside = recordings_in(argument) if is_folder(argument) and not own else []
        for audio in own or inside or [argument]:
            relative = audio.relative_to(argument) if inside else Path(audio.name)
            wanted.setdefault(audio.parent.resolve() / audio.name, (audio, relative))

    # Every plain stem is given out before any longer name, and to a .wav before the others.
    by_claim = sorted(wanted.items(), key=lambda item: item[0].suffix.lower() != AUDIO_SUFFIXES[0])
    owners: dict[str, Path] = {}
    names: dict[Path, str] = {}
    for key, (_, relative) in by_claim:
        stem = (relative.parent / relative.stem).as_posix()
        if owners.setdefault(stem.casefold(), key) == key:
            names[key] = stem
    for key, (audio, relative) in by_claim:
        if key not in names:
            stem = (relative.parent / relative.stem).as_posix()
            beside = owners[stem.casefold()].parent == key.parent
            first = relative.as_posix() if beside else f"{stem}-{key.parent.name}"
            for name in itertools.chain([first], (f"{stem}-{n}" for n in itertools.count(2))):
                if owners.setdefault(name.casefold(), key) == key:
                    names[key] = name
                    logger.info("%s shares its stem, so its result is named %s", audio, name)
                    break
    plain = _plain_names(list(names.values()))
    jobs = [Job(a, names[k], plain[names[k]], listed.get(a, ())) for k, (a, _) in wanted.items()]
    taken = {job.name.casefold() for job in jobs}
    return [own for job in jobs for own in _for_channels(job, channel, aligning, taken)]


def _plain_names(names: Sequence[str]) -> dict[str, str]:
    plain = {name: ctm_name(name) for name in names}
    counts = Counter(own.lower() for own in plain.values())
    return {
        name: own
        if own == name or counts[own.lower()] == 1
        else f"{own}-{zlib.crc32(os.fsencode(name)):08x}"
        for name, own in plain.items()
    }


def _for_channels(
    job: Job, channel: int | str | None, aligning: bool, taken: set[str]
) -> Iterator[Job]:
    """`each` makes a job of every channel, with a name such as a-ch2. A Kaldi directory's hold."""
    listed = sorted({u.channel + 1 for u in job.utterances if u.channel is not None})
    numbers: Sequence[Any] = [channel]
    if listed and (isinstance(channel, str) or (channel is None and not aligning)):
        numbers = listed
    elif isinstance(channel, str):
        numbers = [1]
        with contextlib.suppress(SpeechError):  # It fails again, by name, in its turn.
            numbers = range(1, AudioFile(job.audio).channels + 1)
    for number in numbers:
        name = f"{job.name}-ch{number}" if len(numbers) > 1 else job.name
        while len(numbers) > 1 and name.casefold() in taken:
            name += "_"
        own = [u for u in job.utterances if number not in listed or u.channel in (None, number - 1)]
        yield replace(job, name=name, channel=number, utterances=own if aligning else ())


def passed_over(arguments: Sequence[Path]) -> list[Path]:
    """The files in these folders that are neither recordings nor what usually lies beside one."""
    folders = (
        entry
        for argument in arguments
        if is_folder(argument) and not is_kaldi(argument)
        for entry in walk_folder(argument)
    )
    usual = (*AUDIO_SUFFIXES, *_COMPANIONS)
    return [
        folder / name
        for folder, names in folders
        for name in names
        if not name.lower().endswith(usual)
    ]
