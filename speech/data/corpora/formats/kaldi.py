"""Read Kaldi data directories.

Each of their files is a table with one entry to a line:

    wav.scp     RECORDING PATH, or RECORDING COMMAND |
    text        UTTERANCE WORDS
    utt2spk     UTTERANCE SPEAKER
    segments    UTTERANCE RECORDING START END [CHANNEL]

Without utt2spk, each recording counts as a speaker. Without segments, each recording is one
utterance. A command in wav.scp is never run: kaldi_commands.py finds the file that it would decode.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from speech.audio.ffmpeg import measure_audio_delay
from speech.audio.reading import AudioFile
from speech.data.corpora.formats.kaldi_commands import AudioSource, parse_pipeline
from speech.data.corpora.reading import CorpusFindings, ReaderContext, find_predefined_split
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import expand_path, read_text, walk_folder

_MAX_TABLE_BYTES = 512 * 2**20
# Kaldi's scripts keep copies of a directory's entries in the subfolders split2, split4 and so on.
_PARALLEL_JOB_FOLDER = re.compile(r"split\d")
# As the END of a segment, this means the end of the recording.
_END_OF_RECORDING = -1
_COMMAND_ADVICE = "Save its output as an audio file, and put that file's path in its place."


class _Recording(NamedTuple):
    """An entry of wav.scp."""

    path: Path
    source: AudioSource
    # What to add to a time in `segments` to get the time in the file. It is 0, except when ffmpeg
    # decodes a video whose audio track starts late.
    offset_seconds: float


class _Segment(NamedTuple):
    """An entry of `segments`. Times are in seconds, and channels count from 0."""

    recording_id: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None


def read_kaldi(context: ReaderContext) -> Iterator[Utterance]:
    """Yield the utterances of a corpus in Kaldi's format."""
    return read_data_directories(context.root, context.findings)


def read_data_directories(
    root: Path, findings: CorpusFindings, needs_text: bool = True
) -> Iterator[Utterance]:
    """Yield the utterances of every data directory at or under `root`, and report wrong entries.

    With `needs_text=False`, the file `text` is not read, and all transcripts are empty.
    """
    for folder, file_names in walk_folder(root):
        subfolder_names = folder.relative_to(root).parts
        is_parallel_job_copy = any(_PARALLEL_JOB_FOLDER.match(name) for name in subfolder_names)
        if "wav.scp" in file_names and not is_parallel_job_copy:
            with findings.collecting_problems():
                directory = _DataDirectory(folder, needs_text)
                yield from directory.read_utterances(find_predefined_split(root, folder), findings)


class _DataDirectory:
    """The tables of one data directory. Each maps a line's first field to the rest of the line."""

    def __init__(self, folder: Path, needs_text: bool) -> None:
        self.folder = folder
        self.wav_scp = _read_table(folder / "wav.scp")
        self.utt2spk = _read_table(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
        self.segments = _read_table(folder / "segments") if (folder / "segments").exists() else None
        if needs_text:
            self.text = _read_table(folder / "text")
        else:
            self.text = dict.fromkeys(self.segments or self.wav_scp, "")

    def read_utterances(
        self, predefined_split: str, findings: CorpusFindings
    ) -> Iterator[Utterance]:
        """Yield the utterances that have all their entries, and report the others."""
        recordings = {}
        for recording_id in self.wav_scp:
            with findings.collecting_problems():
                recordings[recording_id] = self._find_recording(recording_id)

        # An id that only one of the tables has is included, so that its missing entry is reported.
        audio_table = self.wav_scp if self.segments is None else self.segments
        for utterance_id in audio_table | self.text:
            with findings.collecting_problems():
                segment = self._find_segment(utterance_id)
                self._require_entries(utterance_id, segment.recording_id)
                # A recording that cannot be used has been reported above.
                if segment.recording_id in recordings:
                    recording = recordings[segment.recording_id]
                    yield self._build_utterance(utterance_id, segment, recording, predefined_split)

    def _find_recording(self, recording_id: str) -> _Recording:
        """Return the audio file that an entry of wav.scp names, or that its command decodes."""
        entry = self.wav_scp[recording_id]
        location = f"{self.folder / 'wav.scp'}, at {recording_id}"
        is_command = entry.endswith("|")
        source = parse_pipeline(entry.removesuffix("|")) if is_command else AudioSource(entry)
        if source is None:
            raise CorpusError(
                f"{location}: a command, and commands are never run. {_COMMAND_ADVICE}"
            )
        path = _resolve_audio_path(source.file, self.folder)
        _check_declared_format(source, path, location)
        offset_seconds = 0.0
        if self.segments and source.starts_at_audio_track:
            offset_seconds = measure_audio_delay(path)
        return _Recording(path, source, offset_seconds)

    def _find_segment(self, utterance_id: str) -> _Segment:
        """Return the recording that holds an utterance, and where in it the utterance lies."""
        if self.segments is None:
            return _Segment(recording_id=utterance_id)
        segment = _parse_segment(self.segments.get(utterance_id, ""))
        if segment is None:
            raise CorpusError(
                f"{self.folder / 'segments'}: needs a line '{utterance_id} RECORDING START END', "
                "perhaps with a channel from 0 at its end. Add it."
            )
        return segment

    def _require_entries(self, utterance_id: str, recording_id: str) -> None:
        """Raise CorpusError if a table has no entry for the utterance or for its recording."""
        if recording_id not in self.wav_scp:
            raise self._build_missing_entry_error("wav.scp", recording_id)
        if utterance_id not in self.text:
            raise self._build_missing_entry_error("text", utterance_id)
        if self.utt2spk and utterance_id not in self.utt2spk:
            raise self._build_missing_entry_error("utt2spk", utterance_id)

    def _build_missing_entry_error(self, file_name: str, key: str) -> CorpusError:
        return CorpusError(f"{self.folder / file_name}: has no line for {key}. Add one.")

    def _build_utterance(
        self, utterance_id: str, segment: _Segment, recording: _Recording, predefined_split: str
    ) -> Utterance:
        """Return the utterance, with its times and its channel as they are in the audio file."""
        source: AudioSource | None = recording.source
        if segment.channel is not None:
            source = recording.source.select_channel(segment.channel)
        if source is None:
            raise CorpusError(
                f"{self.folder / 'segments'}: {utterance_id} is on channel {segment.channel}, but "
                f"wav.scp gives {segment.recording_id} only channel 0. Correct one of them."
            )
        return Utterance(
            id=utterance_id,
            speaker=self.utt2spk.get(utterance_id, segment.recording_id),
            audio=recording.path,
            start=segment.start + recording.offset_seconds,
            end=None if segment.end is None else segment.end + recording.offset_seconds,
            channel=source.channel,
            words=self.text[utterance_id],
            predefined_split=predefined_split,
        )


def _read_table(path: Path) -> dict[str, str]:
    """Return a dict from the first field of each line to the rest of that line."""
    table = {}
    for line_number, line in enumerate(read_text(path, _MAX_TABLE_BYTES).splitlines(), start=1):
        fields = line.split(maxsplit=1)
        if not fields:
            continue
        key = fields[0]
        if key in table:
            raise CorpusError(f"{path}:{line_number}: {key} stands twice. Remove one line.")
        table[key] = fields[1].strip() if len(fields) > 1 else ""
    return table


def _parse_segment(entry: str) -> _Segment | None:
    """Parse "RECORDING START END [CHANNEL]". Return None if the entry does not have that form."""
    fields = entry.split()
    if len(fields) not in (3, 4):
        return None
    try:
        start = float(fields[1])
        end = float(fields[2])
        channel = int(fields[3]) if len(fields) == 4 else None
    except ValueError:
        return None
    if channel is not None and channel < 0:
        return None
    return _Segment(fields[0], start, None if end == _END_OF_RECORDING else end, channel)


def _resolve_audio_path(file: str, data_directory: Path) -> Path:
    """Return the path of a file that wav.scp names.

    A relative path starts at the folder of the Kaldi recipe, which is usually above the data
    directory. So the data directory is tried, then each folder above it, and then the working
    directory. If none has the file, the returned path does not exist.
    """
    path = expand_path(file)
    if path.is_absolute():
        return path
    for folder in (data_directory, *data_directory.parents, Path.cwd()):
        if (folder / path).exists():
            return folder / path
    return data_directory / path


def _check_declared_format(source: AudioSource, path: Path, location: str) -> None:
    """Raise CorpusError if sox's input options contradict the file's rate or channel count.

    sox would then change the speed or the channels, so its output would not be the file's sound.
    `location` names the entry of wav.scp, for the error message.
    """
    if not source.declared_rates and not source.declared_channel_counts:
        return
    file = AudioFile(path)
    has_wrong_rate = any(rate != file.recorded_rate for rate in source.declared_rates)
    has_wrong_channels = any(count != file.channels for count in source.declared_channel_counts)
    if has_wrong_rate or has_wrong_channels:
        raise CorpusError(
            f"{location}: a command that changes the sound, as the file has "
            f"{file.recorded_rate} Hz and {file.channels} channel(s), and commands are never run. "
            f"{_COMMAND_ADVICE}"
        )
