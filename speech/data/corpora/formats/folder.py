"""Read a user's folder of recordings, each with a label file of the same name beside it.

    alice/one.wav    alice/one.lab
    bob/two.m4a      bob/two.TextGrid

The label file is a .TextGrid, .phn, .lab or .txt file. A recording's speaker is the name of its
folder. time_aligned.py reads the labels that have times.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.formats.time_aligned import cut_phone_tier, read_textgrid_utterances
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import walk_folder
from speech.text.label_files import parse_timed_labels, remove_times
from speech.text.phone_sets import normalise_phone

# If a recording has several label files, the one whose suffix comes first here is used.
_LABEL_SUFFIXES = (".textgrid", ".phn", ".lab", ".txt")
# In a copy of TIMIT without speaker folders, the speaker is in the file's name: dr1_fcjf0_sx37.
_TIMIT_FILE_NAME = re.compile(r"(?:^|[-_])(?P<speaker>[mf][a-z]{3}\d)[-_]s[aix]\d+$")
# A line that may start with two times, as in "0.10 0.25 aa".
_LINE_WITH_TWO_NUMBERS = re.compile(r"^\s*\d\S*\s+\d", re.MULTILINE)


def read_folder(context: ReaderContext) -> Iterator[Utterance]:
    """Yield the utterances of every labelled recording, and report unpaired audio and labels."""
    for folder, file_names in walk_folder(context.root):
        predefined_split = context.find_predefined_split(folder)
        subfolder_names = folder.relative_to(context.root).parts
        for stem, name_by_suffix in _group_files_by_stem(file_names).items():
            audio_path = _choose_file(folder, name_by_suffix, AUDIO_SUFFIXES)
            label_path = _choose_file(folder, name_by_suffix, _LABEL_SUFFIXES)
            with context.collecting_problems():
                if audio_path and label_path:
                    timit_name = _TIMIT_FILE_NAME.search(stem)
                    recording = Utterance(
                        id="/".join([*subfolder_names, audio_path.stem]),
                        speaker=timit_name["speaker"] if timit_name else folder.name,
                        audio=audio_path,
                        predefined_split=predefined_split,
                    )
                    yield from _read_label_file(recording, label_path, context)
                elif audio_path:
                    raise CorpusError(
                        f"{audio_path}: has no .lab, .txt, .phn or .TextGrid. Add one."
                    )
                # A .txt file without audio is not damage, because it may be a README.
                elif label_path and label_path.suffix.lower() != ".txt":
                    raise CorpusError(f"{label_path}: its audio file is missing. Restore it.")


def _group_files_by_stem(file_names: list[str]) -> dict[str, dict[str, str]]:
    """Return the file names by stem and then by suffix, as in {"a": {".wav": "A.WAV"}}.

    Stems are normalised to lower case and Unicode NFC. An audio suffix is never part of a
    stem, so a.WAV.wav and a.wav.txt both have the stem "a".
    """
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in file_names:
        stem, dot, extension = name.rpartition(".")
        while stem.lower().endswith(AUDIO_SUFFIXES):
            stem = stem.rpartition(".")[0]
        normalised_stem = unicodedata.normalize("NFC", stem).lower()
        groups[normalised_stem].setdefault(dot + extension.lower(), name)
    return groups


def _choose_file(
    folder: Path, name_by_suffix: dict[str, str], suffixes: Sequence[str]
) -> Path | None:
    """Return the file whose suffix comes first in `suffixes`, or None if there is none."""
    for suffix in suffixes:
        if suffix in name_by_suffix:
            return folder / name_by_suffix[suffix]
    return None


def _read_label_file(recording: Utterance, path: Path, context: ReaderContext) -> list[Utterance]:
    """Return the labelled utterances in `recording`, which spans its audio file and has no labels.

    A .phn file holds phones, with or without times. A .lab file holds timed phones or a transcript.
    A .txt file holds a transcript.
    """
    suffix = path.suffix.lower()
    if suffix == ".textgrid":
        return read_textgrid_utterances(recording, path, context)

    text = context.index.read_text(path)
    # The quick search avoids parsing a file that cannot have times.
    if suffix != ".txt" and _LINE_WITH_TWO_NUMBERS.search(text):
        header = context.index.read_audio_header(recording.audio)
        timed_phones = parse_timed_labels(text, path, header.sample_rate, header.seconds)
        if timed_phones is not None:
            return cut_phone_tier(recording, timed_phones, path, header.seconds)
    if suffix == ".phn":
        return [replace(recording, phones=tuple(map(normalise_phone, text.split())))]
    return [replace(recording, words=remove_times(text, "words"))]
