"""LibriSpeech's format: SUBSET/SPEAKER/CHAPTER folders, each with one list of transcripts."""

from collections.abc import Iterator

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.files import walk_folder
from speech.text.transcripts import CHAPTER_SUFFIX, read_chapter


def read_librispeech(reading: ReaderContext) -> Iterator[Utterance]:
    problems = reading.findings.problems
    for folder, names in walk_folder(reading.root):
        audio = {n.rpartition(".")[0]: n for n in names if n.lower().endswith(AUDIO_SUFFIXES)}
        part = reading.part_of(folder)
        for chapter in (folder / name for name in names if name.endswith(CHAPTER_SUFFIX)):
            with reading.noting_faults():
                for name, words in read_chapter(chapter).items():
                    if name in audio:
                        speaker, path = name.partition("-")[0], folder / audio.pop(name)
                        yield Utterance(name, speaker, path, words=words, part=part)
                    else:
                        problems.append(f"{chapter}: the audio of {name} is missing. Restore it.")
        problems += [
            f"{folder / name}: no {CHAPTER_SUFFIX} file has a line for it. Restore that file."
            for name in audio.values()
        ]
