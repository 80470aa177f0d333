"""Which recordings a command was given, and the file that each one's result goes to."""

import contextlib
import functools
import itertools
import logging
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES, AudioFile
from speech.batch.utterances import is_kaldi, kaldi_utterances
from speech.corpora.formats.timit_tree import corpus_around
from speech.corpora.sources import refuse_writing_into
from speech.corpora.utterance import Utterance
from speech.errors import SpeechError, require
from speech.files import walk
from speech.inference.writers.lines import ctm_name

_COMPANIONS = ".txt .lab .phn .wrd .textgrid .srt .vtt .dict .html summary.csv".split()

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    audio: Path
    name: str  # unique, and a path within the output folder once it has a suffix
    plain_name: str  # unique too, and of only the characters that CTM allows
    utterances: Sequence[Utterance] = ()  # if a Kaldi directory lists them
    channel: int | None = None
    transcript: Path | None = None


def recordings_in(folder: Path) -> list[Path]:
    found = (parent / name for parent, names in walk(folder) for name in names)
    return [path for path in found if path.suffix.lower() in AUDIO_SUFFIXES]


def plan_jobs(arguments: Sequence[Path], channel: int | str | None) -> list[Job]:
    """A folder's tree is mirrored. A folder with no audio stays a job, which will fail by name."""
    wanted, listed = dict[Path, tuple[Path, Path]](), dict[Path, list[Utterance]]()
    for argument in arguments:
        listed |= (own := kaldi_utterances(argument) if is_kaldi(argument) else {})
        inside = recordings_in(argument) if argument.is_dir() and not own else []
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
    return _for_channels(jobs, channel)


def _plain_names(names: Sequence[str]) -> dict[str, str]:
    plain = {name: ctm_name(name) for name in names}
    counts = Counter(own.lower() for own in plain.values())
    return {
        name: own
        if own == name or counts[own.lower()] == 1
        else f"{own}-{zlib.crc32(os.fsencode(name)):08x}"
        for name, own in plain.items()
    }


def _for_channels(jobs: Sequence[Job], channel: int | str | None) -> list[Job]:
    """`each` makes a job of every channel, with a name such as a-ch2."""
    if not isinstance(channel, str):
        return [replace(job, channel=channel) for job in jobs]
    taken, split = {job.name.casefold() for job in jobs}, []
    for job in jobs:
        count = 1
        with contextlib.suppress(SpeechError):  # It fails again, by name, in its turn.
            count = AudioFile(job.audio).channels
        for number in range(1, count + 1):
            name = f"{job.name}-ch{number}" if count > 1 else job.name
            while count > 1 and name.casefold() in taken:
                name += "_"
            split.append(replace(job, name=name, channel=number))
    return split


def passed_over(arguments: Sequence[Path]) -> list[Path]:
    """The files in these folders that are neither recordings nor what usually lies beside one."""
    folders = (
        entry
        for argument in arguments
        if argument.is_dir() and not is_kaldi(argument)
        for entry in walk(argument)
    )
    usual = (*AUDIO_SUFFIXES, *_COMPANIONS)
    return [
        folder / name
        for folder, names in folders
        for name in names
        if not name.lower().endswith(usual)
    ]


class OutputFolder:
    """Hands out target paths, none of which is an input or a file that lies beside a recording."""

    def __init__(self, folder: Path, jobs: Sequence[Job], other_inputs: Iterable[Path]) -> None:
        require(not folder.is_file(), f"{folder}: a file. `out` takes a folder.")
        self.path = folder
        self._inputs = {path.resolve() for path in (*other_inputs, *(job.audio for job in jobs))}
        recordings = [job.audio for job in jobs if job.audio.is_file()]
        self._audio_folders = {
            place
            for audio in recordings
            for place in (audio.parent.resolve(), audio.resolve().parent)
        }
        nearby = {*self._audio_folders, *([folder.resolve()] if folder.is_dir() else [])}
        self._corpora = {tree.root: tree for place in nearby if (tree := corpus_around(place))}
        self._holds_audio = functools.cache(_holds_audio)
        self._check_corpora(folder)

    def target(self, job: Job, suffix: str) -> Path:
        path = self.path / f"{job.name}{suffix}"
        self._check_corpora(path.parent)
        parent = path.parent.resolve()
        beside_audio = path.exists() and (
            parent in self._audio_folders or self._holds_audio(parent)
        )
        is_transcript = job.transcript and path.resolve() == job.transcript.resolve()
        if beside_audio or is_transcript or path.resolve() in self._inputs:
            raise SpeechError(
                f"its result would overwrite {path}, which is an input or lies beside a recording. "
                "Choose another `out`, or remove that file."
            )
        return path

    def _check_corpora(self, folder: Path) -> None:
        for tree in self._corpora.values():
            refuse_writing_into(tree, folder, "out")


def _holds_audio(folder: Path) -> bool:
    return any(path.suffix.lower() in AUDIO_SUFFIXES for path in folder.iterdir())
