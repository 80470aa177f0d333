"""Read LibriSpeech's format: folders SUBSET/SPEAKER/CHAPTER, each with one file of transcripts.

train-clean-5/19/198/19-198-0000.flac
train-clean-5/19/198/19-198.trans.txt    with lines such as "19-198-0000 NORTHANGER ABBEY"
"""

from collections.abc import Iterator
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.reading import ReaderContext, find_predefined_split
from speech.data.corpora.utterance import Utterance
from speech.files import walk_folder
from speech.text.transcripts import CHAPTER_SUFFIX, read_chapter


def read_librispeech(context: ReaderContext) -> Iterator[Utterance]:
    """Yield an utterance for each transcript line that has an audio file."""
    for folder, file_names in walk_folder(context.root):
        yield from _read_chapter_folder(folder, file_names, context)


def _read_chapter_folder(
    folder: Path, file_names: list[str], context: ReaderContext
) -> Iterator[Utterance]:
    """Pair the transcripts and the audio files of one folder, and report the unpaired ones."""
    problems = context.findings.problems
    predefined_split = find_predefined_split(context.root, folder)
    transcript_paths = [folder / name for name in file_names if name.endswith(CHAPTER_SUFFIX)]
    audio_names = [name for name in file_names if name.lower().endswith(AUDIO_SUFFIXES)]
    unpaired_audio_by_id = {name.rpartition(".")[0]: name for name in audio_names}

    for path in transcript_paths:
        with context.collecting_problems():
            for utterance_id, words in read_chapter(path).items():
                if utterance_id not in unpaired_audio_by_id:
                    problems.append(f"{path}: the audio of {utterance_id} is missing. Restore it.")
                    continue
                yield Utterance(
                    id=utterance_id,
                    speaker=utterance_id.partition("-")[0],
                    audio=folder / unpaired_audio_by_id.pop(utterance_id),
                    words=words,
                    predefined_split=predefined_split,
                )
    for name in unpaired_audio_by_id.values():
        problems.append(
            f"{folder / name}: no {CHAPTER_SUFFIX} file has a line for it. Restore that file."
        )
