"""Kaldi's data directories: wav.scp and text, and perhaps utt2spk and segments."""

import re
from collections.abc import Iterator
from pathlib import Path

from speech.audio.decoding import seconds_before_sound
from speech.audio.reading import AudioFile
from speech.data.corpora.formats.kaldi_commands import Source, decoded_by
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import expand_path, read_text, walk_folder

_MAX_BYTES = 1 << 29


def read_kaldi(reading: ReaderContext, needs_text: bool = True) -> Iterator[Utterance]:
    for folder, names in walk_folder(reading.root):
        # Kaldi's scripts keep copies of a directory's parts in split2, split4 and so on.
        copied = any(re.match(r"split\d", name) for name in folder.relative_to(reading.root).parts)
        if "wav.scp" in names and not copied:
            with reading.noting_faults():
                yield from _read_directory(folder, reading, needs_text)


def _read_directory(folder: Path, reading: ReaderContext, needs_text: bool) -> Iterator[Utterance]:
    sources = _table(folder / "wav.scp")
    speakers = _table(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    texts = _table(folder / "text") if needs_text else dict.fromkeys(segments or sources, "")
    recordings, part = {}, reading.part_of(folder)
    for name, line in sources.items():
        with reading.noting_faults():
            audio, source = _recording(line, f"{folder / 'wav.scp'}, at {name}", folder)
            late = seconds_before_sound(audio) if segments and source.skips_to_sound else 0.0
            recordings[name] = audio, source, late
    for name in {**(sources if segments is None else segments), **texts}:
        with reading.noting_faults():
            line = f"{name} 0 -1" if segments is None else segments.get(name, "")
            recording, start, end, channel = _segment(line, folder / "segments", name)
            needs = {"wav.scp": recording in sources, "text": name in texts}
            for file, has_it in {**needs, "utt2spk": not speakers or name in speakers}.items():
                if not has_it:
                    raise CorpusError(f"{folder / file}: has no line for {name}. Add one.")
            if recording not in recordings:
                continue
            (audio, source, late), speaker = recordings[recording], speakers.get(name, recording)
            if not (own := source if channel is None else source.pick(channel)):
                raise CorpusError(
                    f"{folder / 'segments'}: {name} is on channel {channel}, but wav.scp gives "
                    f"{recording} only channel 0. Correct one of them."
                )
            span = start + late, None if end is None else end + late
            yield Utterance(name, speaker, audio, *span, own.channel, texts[name], part=part)


def _table(path: Path) -> dict[str, str]:
    table = {}
    for number, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        if fields := line.split(None, 1):
            if fields[0] in table:
                raise CorpusError(f"{path}:{number}: {fields[0]} stands twice. Remove one line.")
            table[fields[0]] = "".join(fields[1:]).strip()
    return table


def _segment(line: str, path: Path, name: str) -> tuple[str, float, float | None, int | None]:
    try:
        recording, start, end, *rest = line.split()
        channel = int(" ".join(rest)) if rest else None
        if (channel or 0) >= 0:
            return recording, float(start), None if float(end) == -1 else float(end), channel
    except ValueError:
        pass
    raise CorpusError(
        f"{path}: needs a line '{name} RECORDING START END', perhaps with a channel from 0 at its "
        "end. Add it."
    )


def _recording(line: str, place: str, folder: Path) -> tuple[Path, Source]:
    fix = "Save its output as an audio file, and put that file's path in its place."
    if not (source := decoded_by(line[:-1]) if line.endswith("|") else Source(line)):
        raise CorpusError(f"{place}: a command, and commands are never run. {fix}")
    path = expand_path(source.file)
    if not path.is_absolute():  # Kaldi's paths start from the recipe's folder, which is above.
        tries = (base / path for base in (folder, *folder.parents, Path.cwd()))
        path = next((place for place in tries if place.exists()), folder / path)
    if source.rates or source.channels:
        file = AudioFile(path)
        rate, channels = file.recorded_rate, file.channels
        if set(source.rates) - {rate} or set(source.channels) - {channels}:
            raise CorpusError(
                f"{place}: a command that changes the sound, as the file has {rate} Hz and "
                f"{channels} channel(s), and commands are never run. {fix}"
            )
    return path, source
