"""Words from Whisper, and subtitles that drift: python -m benchmarks.words LIBRISPEECH_CHAPTER"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pysubs2
import soundfile
from rapidfuzz.distance import Indel

from benchmarks.edits import Editor
from speech import Recognizer
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.inference.results import Alignment
from speech.inference.writers.subtitles import make_cues
from speech.text.transcripts import CHAPTER_SUFFIX, read_chapter


def agreement(true: Alignment, found: Alignment) -> str:
    labels = ([word.word for word in own.words] for own in (true, found))
    pairs = [
        pair
        for at, first, count in Indel.opcodes(*labels).as_matching_blocks()
        for pair in zip(
            true.words[at : at + count], found.words[first : first + count], strict=True
        )
    ]
    near = np.mean([max(abs(a.start - b.start), abs(a.end - b.end)) <= 0.05 for a, b in pairs])
    return f"{len(pairs)} of {len(true.words)} words right, {near:.1%} of those within 50 ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapter", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--words-from", default="openai/whisper-base")
    options = parser.parse_args()
    recognizer = Recognizer.load(options.checkpoint)
    texts = read_chapter(next(options.chapter.glob(f"*{CHAPTER_SUFFIX}")))
    samples = np.concatenate([read_audio(options.chapter / f"{name}.flac") for name in texts])
    true = recognizer.align(samples, " ".join(texts.values()), SAMPLE_RATE)
    with tempfile.TemporaryDirectory() as folder:

        def aligned(name: str, sound: np.ndarray) -> Alignment:
            soundfile.write(audio := Path(folder, f"{name}.wav"), sound, SAMPLE_RATE)
            given = {"out": Path(folder, "out"), "words_from": options.words_from}
            (file,) = recognizer.align_many(audio, **given)
            return file.value

        print(f"{true.duration:.0f} s with no text: {agreement(true, aligned('bare', samples))}")
        for seed in range(5):
            words = aligned(f"music{seed}", Editor([], seed).music(60 * SAMPLE_RATE) / 9).words
            spoken = sum(word.end > word.start for word in words)
            print(f"A minute of generated music: {len(words)} words invented, {spoken} spoken")
        true.save(path := Path(folder, "late.srt"))
        late = pysubs2.load(path)
        late.transform_framerate(104, 100)
        late.shift(s=10)
        late.save(path)
        pairs = zip(make_cues(true), make_cues(aligned("late", samples)), strict=True)
        errors = [max(abs(b.start - a.start), abs(b.end - a.words[-1].end)) for a, b in pairs]
        print(f"{len(errors)} cues, 10 s late and 4% slow: now at most {max(errors):.2f} s off")


if __name__ == "__main__":
    main()
