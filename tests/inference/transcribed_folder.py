"""A small folder of recordings with transcripts, for the tests of many files."""

import shutil
from pathlib import Path

import layouts

RECORDING_COUNT = 4


def write_transcribed_folder(utterances):
    """Write in/0.wav to in/3.wav with in/0.txt and so on. Return a dictionary of all the words."""
    Path("in").mkdir()
    for number, utterance in enumerate(utterances[:RECORDING_COUNT]):
        shutil.copy(utterance.audio, f"in/{number}.wav")
        Path(f"in/{number}.txt").write_text(layouts.text_of(utterance))
    return layouts.write_dictionary("words.dict", utterances)


def append_text(path, text):
    """Add text to the end of a file."""
    with Path(path).open("a") as file:
        file.write(text)
