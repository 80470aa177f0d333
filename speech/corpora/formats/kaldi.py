"""Kaldi's data directories: wav.scp and text, and perhaps utt2spk and segments."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from speech.corpora.reading import Reading
from speech.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import read_text, user_path, walk

_MAX_BYTES = 1 << 29
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s|;&<>$`]+)"""
# Commands that only decode a file. That file is read here instead, and no command is ever run.
_DECODERS = [
    rf"flac(?: -[cds]+)+ (?P<file>{_WORD})",
    rf"sph2pipe(?: -f wav| -p| -c (?P<from_1>\d))* (?P<file>{_WORD})",
    rf"sph2pipe (?P<file>{_WORD})(?: -f wav| -p| -c (?P<from_1>\d))*",
    rf"sox (?P<file>{_WORD})(?: -[rbte] \S+| -c 1)* -",
    rf"ffmpeg(?: -threads \d+)? -i (?P<file>{_WORD})"
    r"(?: -ar \d+| -ac 1| -f wav| -threads \d+| -map_channel 0\.0\.(?P<from_0>\d+))* (?:pipe:1|-)",
]


def read_kaldi(reading: Reading, needs_text: bool = True) -> Iterator[Utterance]:
    for folder, names in walk(reading.root):
        # Kaldi's scripts keep copies of a directory's parts in split2, split4 and so on.
        copied = any(re.match(r"split\d", name) for name in folder.relative_to(reading.root).parts)
        if "wav.scp" in names and not copied:
            with reading.noting_faults():
                yield from _read_directory(folder, reading, needs_text)


def _read_directory(folder: Path, reading: Reading, needs_text: bool) -> Iterator[Utterance]:
    sources = _table(folder / "wav.scp")
    speakers = _table(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    texts = _table(folder / "text") if needs_text else dict.fromkeys(segments or sources, "")
    recordings, part = {}, reading.part_of(folder)
    for name, source in sources.items():
        with reading.noting_faults():
            recordings[name] = _recording(source, f"{folder / 'wav.scp'}, at {name}", folder)
    for name in {**(sources if segments is None else segments), **texts}:
        with reading.noting_faults():
            recording, start, end = name, 0.0, None
            if segments is not None:
                recording, start, end = _segment(segments.get(name, ""), folder / "segments", name)
            needs = {"wav.scp": recording in sources, "text": name in texts}
            for file, has_it in {**needs, "utt2spk": not speakers or name in speakers}.items():
                if not has_it:
                    raise CorpusError(f"{folder / file}: has no line for {name}. Add one.")
            if recording in recordings:
                (audio, channel), speaker = recordings[recording], speakers.get(name, recording)
                yield Utterance(name, speaker, audio, start, end, channel, texts[name], part=part)


def _table(path: Path) -> dict[str, str]:
    table = {}
    for number, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        if fields := line.split(None, 1):
            if fields[0] in table:
                raise CorpusError(f"{path}:{number}: {fields[0]} stands twice. Remove one line.")
            table[fields[0]] = "".join(fields[1:]).strip()
    return table


def _segment(line: str, path: Path, name: str) -> tuple[str, float, float | None]:
    try:
        recording, start, end = line.split()
        return recording, float(start), None if float(end) == -1 else float(end)
    except ValueError:
        raise CorpusError(f"{path}: needs a line '{name} RECORDING START END'. Add it.") from None


def _recording(source: str, place: str, folder: Path) -> tuple[Path, int | None]:
    channel = None
    if source.endswith("|"):
        command = re.sub(r"^\S*/", "", " ".join(source[:-1].split()))
        if not (found := next(filter(None, (re.fullmatch(p, command) for p in _DECODERS)), None)):
            raise CorpusError(
                f"{place}: a command, and commands are never run. Save its output as an audio "
                "file, and put that file's path in its place."
            )
        parts = found.groupdict()
        source = shlex.split(parts["file"])[0] if parts["file"][0] in "'\"" else parts["file"]
        if number := parts.get("from_0") or parts.get("from_1"):
            channel = int(number) - bool(parts.get("from_1"))
    path = user_path(source)
    if not path.is_absolute():  # Kaldi's paths start from the recipe's folder, which is above.
        tries = (base / path for base in (folder, *folder.parents, Path.cwd()))
        path = next((place for place in tries if place.exists()), folder / path)
    return path, channel
