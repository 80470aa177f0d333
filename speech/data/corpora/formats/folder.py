"""Read a user's folder of recordings, each with a label file of the same name beside it.

    alice/one.wav    alice/one.lab
    bob/two.m4a      bob/two.TextGrid

The label file is a .TextGrid, .phn, .lab or .txt file. A recording's speaker is the name of its
folder. text/transcripts.py decides which files belong together, and time_aligned.py reads the
labels that have times.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.formats.time_aligned import (
    WholeRecording,
    cut_phone_tier,
    read_textgrid_utterances,
)
from speech.data.corpora.reading import ReaderContext, find_predefined_split
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import walk_folder
from speech.text.label_files import parse_timed_labels, remove_times
from speech.text.phone_sets import normalise_phone
from speech.text.transcripts import choose_files, group_files_by_recording

# If a recording has several label files, the one whose suffix comes first here is used.
_LABEL_SUFFIXES = (".textgrid", ".phn", ".lab", ".txt")
# In a copy of TIMIT without speaker folders, the speaker is in the file's name: dr1_fcjf0_sx37.
_TIMIT_FILE_NAME = re.compile(r"(?:^|[-_])(?P<speaker>[mf][a-z]{3}\d)[-_]s[aix]\d+$")
# A line that may start with two times, as in "0.10 0.25 aa".
_LINE_WITH_TWO_NUMBERS = re.compile(r"^\s*\d\S*\s+\d", re.MULTILINE)


def read_folder(
    context: ReaderContext, is_wanted: Callable[[Path], bool] = lambda audio: True
) -> Iterator[Utterance]:
    """Yield the utterances of each wanted recording, and report unpaired audio and labels."""
    for folder, file_names in walk_folder(context.root):
        predefined_split = find_predefined_split(context.root, folder)
        subfolder_names = folder.relative_to(context.root).parts
        for recording_name, recording_files in group_files_by_recording(file_names).items():
            audio_paths = choose_files(folder, recording_files, AUDIO_SUFFIXES)
            label_paths = choose_files(folder, recording_files, _LABEL_SUFFIXES)
            with context.collecting_problems():
                if audio_paths and label_paths:
                    if not is_wanted(audio_paths[0]):
                        continue
                    timit_name = _TIMIT_FILE_NAME.search(recording_name)
                    yield from _read_label_file(
                        label_paths[0],
                        audio_paths[0],
                        context,
                        recording_id="/".join([*subfolder_names, audio_paths[0].stem]),
                        speaker=timit_name["speaker"] if timit_name else folder.name,
                        predefined_split=predefined_split,
                    )
                elif audio_paths:
                    raise CorpusError(
                        f"{audio_paths[0]}: has no .lab, .txt, .phn or .TextGrid. Add one."
                    )
                # A .txt file without audio is not damage, because it may be a README.
                elif label_paths and label_paths[0].suffix.lower() != ".txt":
                    raise CorpusError(f"{label_paths[0]}: its audio file is missing. Restore it.")


def _read_label_file(
    path: Path,
    audio: Path,
    context: ReaderContext,
    recording_id: str,
    speaker: str,
    predefined_split: str,
) -> list[Utterance]:
    """Return the utterances that the label file at `path` gives to a recording.

    A .phn file holds phones, with or without times. A .lab file holds timed phones or a transcript.
    A .txt file holds a transcript. Without times, the whole recording is one utterance.
    """
    suffix = path.suffix.lower()
    if suffix == ".textgrid":
        seconds = context.index.read_audio_header(audio).seconds
        recording = WholeRecording(recording_id, audio, seconds, speaker, predefined_split)
        return read_textgrid_utterances(path, recording, context.settings.tier)

    text = context.index.read_text(path)
    # The quick search avoids parsing a file that cannot have times.
    if suffix != ".txt" and _LINE_WITH_TWO_NUMBERS.search(text):
        sample_rate, seconds = context.index.read_audio_header(audio)
        timed_phones = parse_timed_labels(text, path, sample_rate, seconds)
        if timed_phones is not None:
            recording = WholeRecording(recording_id, audio, seconds, speaker, predefined_split)
            return cut_phone_tier(recording, timed_phones, path)

    words = None
    phones: tuple[str, ...] = ()
    if suffix == ".phn":
        phones = tuple(normalise_phone(label) for label in text.split())
    else:
        words = remove_times(text, "words")
    utterance = Utterance(
        recording_id, speaker, audio, words=words, phones=phones, predefined_split=predefined_split
    )
    return [utterance]
