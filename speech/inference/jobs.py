"""Which recordings a command was given, and the file that each one's result goes to."""

import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.corpora.formats.timit_tree import corpus_around
from speech.corpora.sources import refuse_writing_into
from speech.errors import SpeechError, require
from speech.inference.recognizer import Recognizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    audio: Path
    name: str  # unique, and a path within the output folder once it has a suffix


def plan_jobs(arguments: Sequence[Path]) -> list[Job]:
    """A folder's tree is mirrored. A folder with no audio stays a job, which will fail by name."""
    wanted: dict[Path, tuple[Path, Path]] = {}
    for argument in arguments:
        inside = Recognizer.recordings(argument) if argument.is_dir() else []
        for audio in inside or [argument]:
            relative = audio.relative_to(argument) if inside else Path(audio.name)
            wanted.setdefault(audio.parent.resolve() / audio.name, (audio, relative))

    # Every plain stem is given out before any longer name, and to a .wav before its twins.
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
            twin = owners[stem.casefold()].parent == key.parent
            first = relative.as_posix() if twin else f"{stem}-{key.parent.name}"
            for name in itertools.chain([first], (f"{stem}-{n}" for n in itertools.count(2))):
                if owners.setdefault(name.casefold(), key) == key:
                    names[key] = name
                    logger.info("%s shares its stem, so its result is named %s", audio, name)
                    break
    return [Job(audio, names[key]) for key, (audio, _) in wanted.items()]


class OutputFolder:
    """Hands out target paths, none of which is an input or a file that lies beside a recording."""

    def __init__(self, folder: Path, jobs: Sequence[Job], other_inputs: Iterable[Path]) -> None:
        require(not folder.is_file(), f"{folder}: a file. `out` takes a folder.")
        self.folder = folder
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
        path = self.folder / f"{job.name}{suffix}"
        self._check_corpora(path.parent)
        parent = path.parent.resolve()
        beside_audio = path.exists() and (
            parent in self._audio_folders or self._holds_audio(parent)
        )
        if beside_audio or path.resolve() in self._inputs:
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
