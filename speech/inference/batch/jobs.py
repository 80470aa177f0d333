"""Find the recordings in the files and folders that the user named, and give each a unique name.

A job is one recording, or one channel of it, that gets one result. The results mirror the tree of
each folder: if the user names the folder corpus/, the job for corpus/ann/a.wav is named `ann/a`.

A folder may also be a Kaldi data directory, whose file wav.scp lists the recordings.
"""

import itertools
import logging
import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES, AudioFile
from speech.data.corpora.utterance import Utterance
from speech.errors import SpeechError
from speech.files import is_folder, walk_folder
from speech.inference.alignment.utterances import is_kaldi_directory, read_utterances_from_kaldi
from speech.inference.writers.tables import to_ctm_name
from speech.text.subtitle_files import SUBTITLE_SUFFIXES

EACH_CHANNEL = "each"  # The value of `channel` that makes a job of every channel.

# The endings of the files that usually lie beside recordings: transcripts, and earlier results.
_COMPANION_ENDINGS = (
    ".txt", ".lab", ".phn", ".wrd", ".textgrid", *SUBTITLE_SUFFIXES, ".json", ".dict", ".html",
    "summary.csv",
)  # fmt: skip

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One recording, or one channel of it, with what is to be done for it."""

    audio: Path
    name: str  # The result's path in the output folder, without a suffix. It is unique.
    ctm_name: str  # The recording's name in a CTM file, which allows few characters.
    utterances: Sequence[Utterance] = ()  # Its transcribed parts, if a Kaldi directory lists them.
    channel: int | None = None  # It counts from 1. None mixes the channels.
    track: int | None = None  # The audio track. It counts from 1, and None is the default track.

    # `FileProcessor.prepare` and `OutputFolder.plan` fill in the rest.
    transcripts: Sequence[Path] = ()  # The transcripts beside it. The first one is used.
    needs_page: bool = False  # Whether it gets the web page of `--report`.
    keeps_result: bool = False  # Whether only its page or its rows of the table are missing.


@dataclass(frozen=True)
class _FoundRecording:
    """A recording that has been found, before it has a name."""

    audio: Path
    relative_path: Path  # Its path within the folder that the user named, or else its file name.

    @property
    def location(self) -> Path:
        """A path that is the same however the user wrote the recording's folder."""
        return self.audio.parent.resolve() / self.audio.name

    @property
    def stem(self) -> str:
        """`relative_path` without its suffix."""
        return (self.relative_path.parent / self.relative_path.stem).as_posix()


def list_jobs(
    paths: Sequence[Path], channel: int | str | None, track: int | None, needs_transcript: bool
) -> list[Job]:
    """Return the jobs for these files, folders and Kaldi directories, in their order.

    `channel` is a channel's number, "each", or None to mix the channels. `needs_transcript` says
    whether the task reads transcripts.
    """
    # They are kept by their location, so that a recording that is named twice is done once.
    recordings: dict[Path, _FoundRecording] = {}
    utterances_by_audio: dict[Path, list[Utterance]] = {}
    for path in paths:
        kaldi_recordings = (
            read_utterances_from_kaldi(path, needs_transcript) if is_kaldi_directory(path) else {}
        )
        utterances_by_audio |= kaldi_recordings
        for recording in _list_recordings(path, kaldi_recordings):
            recordings.setdefault(recording.location, recording)

    names = _choose_names(recordings)
    ctm_names = _choose_ctm_names(names.values())
    used_names = {name.casefold() for name in names.values()}
    jobs: list[Job] = []
    for location, recording in recordings.items():
        name = names[location]
        utterances = [
            replace(utterance, track=track)
            for utterance in utterances_by_audio.get(recording.audio, ())
        ]
        job = Job(recording.audio, name, ctm_names[name], utterances, track=track)
        jobs += _split_by_channel(job, channel, needs_transcript, used_names)
    return jobs


# ---- Finding the files ----


def find_recordings(folder: Path) -> list[Path]:
    """Return the audio files at any depth in a folder."""
    return [path for path in _walk_files(folder) if path.suffix.lower() in AUDIO_SUFFIXES]


def find_unknown_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files in these folders that are not recordings, transcripts or results.

    The user is told of them, because one may be a recording with an unusual suffix.
    """
    known_endings = (*AUDIO_SUFFIXES, *_COMPANION_ENDINGS)
    folders = [path for path in paths if is_folder(path) and not is_kaldi_directory(path)]
    return [
        file
        for folder in folders
        for file in _walk_files(folder)
        if not file.name.lower().endswith(known_endings)
    ]


def _walk_files(folder: Path) -> Iterator[Path]:
    """Yield the visible files at any depth in a folder."""
    for parent, names in walk_folder(folder):
        for name in names:
            yield parent / name


def _list_recordings(path: Path, kaldi_recordings: Collection[Path]) -> list[_FoundRecording]:
    """Return the recordings that one of the user's paths stands for.

    A missing file, or a folder without audio, is returned too, so that its job reports the error.
    """
    if kaldi_recordings:
        return [_FoundRecording(audio, Path(audio.name)) for audio in kaldi_recordings]
    audio_files = find_recordings(path) if is_folder(path) else []
    if audio_files:
        return [_FoundRecording(audio, audio.relative_to(path)) for audio in audio_files]
    return [_FoundRecording(path, Path(path.name))]


# ---- Naming the results ----


def _choose_names(recordings: dict[Path, _FoundRecording]) -> dict[Path, str]:
    """Return a unique name for each recording. Both dictionaries are by the recording's location.

    A recording is named by its stem. If several share a stem, the first of them keeps it, counting
    .wav files first, and the others get longer names. Names must differ in more than their case, as
    some file systems ignore case.
    """
    wav_files_first = sorted(recordings, key=lambda location: location.suffix.lower() != ".wav")
    names: dict[Path, str] = {}
    owners: dict[str, Path] = {}  # The location that has each name, by the name in lower case.

    def claim(name: str, location: Path) -> bool:
        """Give the name to this recording if it is free, and return whether it was."""
        if name.casefold() in owners:
            return False
        owners[name.casefold()] = location
        names[location] = name
        return True

    # All stems are given out first, so that no longer name takes another recording's stem.
    for location in wav_files_first:
        claim(recordings[location].stem, location)
    for location in wav_files_first:
        if location in names:
            continue
        recording = recordings[location]
        for name in _propose_longer_names(recording, owners[recording.stem.casefold()]):
            if claim(name, location):
                logger.info("%s shares its stem, so its result is named %s", recording.audio, name)
                break
    return names


def _propose_longer_names(recording: _FoundRecording, stem_owner: Path) -> Iterator[str]:
    """Yield names for a recording whose stem is taken by the one at `stem_owner`.

    For talks/a.flac, the first is `a.flac` if both are in the same folder, and else `a-talks`.
    Then come `a-2`, `a-3` and so on.
    """
    folder = recording.location.parent
    if stem_owner.parent == folder:
        yield recording.relative_path.as_posix()
    else:
        yield f"{recording.stem}-{folder.name}"
    for number in itertools.count(2):
        yield f"{recording.stem}-{number}"


def _choose_ctm_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to one that CTM allows. If two would be the same, a checksum separates them."""
    counts = Counter(to_ctm_name(name).lower() for name in names)
    ctm_names = {}
    for name in names:
        ctm_name = to_ctm_name(name)
        if ctm_name != name and counts[ctm_name.lower()] > 1:
            ctm_name += f"-{zlib.crc32(os.fsencode(name)):08x}"
        ctm_names[name] = ctm_name
    return ctm_names


# ---- Channels. `Job.channel` counts from 1, and `Utterance.channel` from 0. ----


def _split_by_channel(
    job: Job, channel: int | str | None, needs_transcript: bool, used_names: set[str]
) -> Iterator[Job]:
    """Yield a job for each channel that gets a result. If several do, name them as in `a-ch2`."""
    kaldi_channels = sorted(
        {utterance.channel + 1 for utterance in job.utterances if utterance.channel is not None}
    )
    channels = _choose_channels(job, channel, kaldi_channels, needs_transcript)
    for number in channels:
        name = job.name
        if len(channels) > 1:
            name += f"-ch{number}"
            while name.casefold() in used_names:
                name += "_"
        # A task without a transcript runs on the whole recording, and not on its utterances.
        utterances = job.utterances if needs_transcript else ()
        if number is not None and number in kaldi_channels:
            utterances = [
                utterance for utterance in utterances if utterance.channel in (None, number - 1)
            ]
        yield replace(job, name=name, channel=number, utterances=utterances)


def _choose_channels(
    job: Job, channel: int | str | None, kaldi_channels: list[int], needs_transcript: bool
) -> Sequence[int | None]:
    """Return the channels that each get a result. None is one result for the whole recording."""
    if isinstance(channel, str):  # The only string that Batch accepts is EACH_CHANNEL.
        return kaldi_channels or range(1, _count_channels(job) + 1)
    # The channels that a Kaldi directory names are never mixed. Alignment keeps them apart within
    # one result, because it reads each utterance from its own channel.
    if channel is None and kaldi_channels and not needs_transcript:
        return kaldi_channels
    return [channel]


def _count_channels(job: Job) -> int:
    """Return a file's number of channels, or 1 if it is unreadable. Its job then reports why."""
    try:
        return AudioFile(job.audio, job.track).channels
    except SpeechError:
        return 1
