"""Measure alignment without a good transcript: words from Whisper, and subtitles that drift.

    python -m benchmarks.words LIBRISPEECH_CHAPTER [--memory]

The chapter's utterances are joined into one recording. Its alignment to the true text is the
reference, so the reference times are model-labelled. Three things are printed:

No text    Whisper's word error rate (WER), how many of the reference words are among Whisper's, in
           order, and the share of those whose start and end are both within 50 ms of the reference.
Music      For five minutes of generated music, one at a time: how many words Whisper invents, and
           how many of them the alignment takes as spoken. That should be none.
Subtitles  The reference is cut into cues, which are the texts shown at one time. They are made 4%
           slow and 10 s late, and then aligned. It counts the cues whose start and end are both
           within 50 ms, and gives the largest error.

With `--memory`, it prints the peak memory of `speech align --words-from` in their place, for six
minutes and for an hour of speech. That speech comes from the chapter's whole subset.

It needs the folder of one LibriSpeech chapter, and the extra `pretrained` for Whisper. The result
is in docs/results.md.
"""

import tempfile
from argparse import ArgumentParser, RawTextHelpFormatter
from pathlib import Path

import numpy as np
import pysubs2
import soundfile
from rapidfuzz.distance import Levenshtein

from benchmarks.conditions import generate_music
from benchmarks.measuring import print_table, run_python
from benchmarks.word_boundaries import WIDE_TOLERANCE_SECONDS, match_words
from speech import Recognizer
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.inference.results import Alignment
from speech.inference.writers.subtitles import make_cues
from speech.text.transcripts import CHAPTER_SUFFIX, read_chapter

_MUSIC_MINUTES = 5
_MUSIC_AMPLITUDE_DIVISOR = 9  # The music has a standard deviation of 1, which would clip.
_SUBTITLE_DELAY_SECONDS = 10
_SUBTITLE_DRIFT_PERCENT = 4
_MEMORY_MINUTES = (6, 60)


def describe_agreement(reference: Alignment, hypothesis: Alignment) -> str:
    """Say how many of the reference's words the hypothesis has, and how well they are placed."""
    reference_words = [word.word for word in reference.words]
    hypothesis_words = [word.word for word in hypothesis.words]
    word_error_rate = Levenshtein.distance(reference_words, hypothesis_words) / len(reference_words)
    matches = match_words(reference_words, hypothesis_words)
    is_within_tolerance = []
    for reference_index, hypothesis_index in matches:
        reference_word = reference.words[reference_index]
        word = hypothesis.words[hypothesis_index]
        error = max(abs(word.start - reference_word.start), abs(word.end - reference_word.end))
        is_within_tolerance.append(error <= WIDE_TOLERANCE_SECONDS)
    tolerance_ms = 1000 * WIDE_TOLERANCE_SECONDS
    return (
        f"WER {word_error_rate:.1%}, {len(matches)} of {len(reference.words)} words right, "
        f"{np.mean(is_within_tolerance):.1%} of those within {tolerance_ms:.0f} ms"
    )


def write_drifting_subtitles(alignment: Alignment, path: Path) -> None:
    """Write an alignment's subtitles with times that are stretched and delayed."""
    alignment.save(path)
    subtitles = pysubs2.load(path)
    subtitles.transform_framerate(100 + _SUBTITLE_DRIFT_PERCENT, 100)  # It scales every time.
    subtitles.shift(s=_SUBTITLE_DELAY_SECONDS)
    subtitles.save(path)


def measure_cue_errors(reference: Alignment, retimed: Alignment) -> list[float]:
    """Return the larger of the errors of each cue's start and end, in seconds.

    A new cue may stay on the screen after its last word, so the reference end is that word's end.
    """
    return [
        max(abs(cue.start - reference_cue.start), abs(cue.end - reference_cue.words[-1].end))
        for reference_cue, cue in zip(make_cues(reference), make_cues(retimed), strict=True)
    ]


def write_speech(subset: Path, minutes: int, path: Path) -> None:
    """Join the first utterances of a LibriSpeech subset into a file of this length."""
    sample_count = minutes * 60 * SAMPLE_RATE
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, channels=1) as file:
        for utterance_path in sorted(subset.rglob("*.flac")):
            file.write(read_audio(utterance_path)[: sample_count - file.frames])
            if file.frames == sample_count:
                return
    raise SystemExit(f"{subset} holds less than {minutes} minutes of speech.")


def print_peak_memory(subset: Path, checkpoint: str, whisper_name: str) -> None:
    """Print the peak memory of a command that transcribes and aligns each length of speech."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for minutes in _MEMORY_MINUTES:
            path = Path(scratch, f"{minutes}.wav")
            write_speech(subset, minutes, path)
            options = ["--words-from", whisper_name, "--out", Path(scratch, "out")]
            usage = run_python("-m", "speech", "align", checkpoint, path, *options)
            rows.append([str(minutes), f"{usage.peak_gigabytes:.2f} GB"])
    print_table(["Minutes of speech", "Peak memory"], rows)


def main() -> None:
    """Print the three measurements, or the peak memory."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("chapter", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--words-from", default="openai/whisper-base")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    if options.memory:
        subset = options.chapter.resolve().parent.parent  # The layout is SUBSET/SPEAKER/CHAPTER.
        print_peak_memory(subset, options.checkpoint, options.words_from)
        return

    recognizer = Recognizer.load(options.checkpoint)
    text_by_id = read_chapter(next(options.chapter.glob(f"*{CHAPTER_SUFFIX}")))
    audio_paths = [options.chapter / f"{utterance_id}.flac" for utterance_id in text_by_id]
    chapter_samples = np.concatenate([read_audio(path) for path in audio_paths])
    reference = recognizer.align(chapter_samples, " ".join(text_by_id.values()), SAMPLE_RATE)

    def write_and_align(samples: np.ndarray, path: Path) -> Alignment:
        """Save audio and align it to the .srt file of the same name, or else to Whisper's words."""
        soundfile.write(path, samples, SAMPLE_RATE)
        out_folder = path.parent / "out"
        (result,) = recognizer.align_many(path, out=out_folder, words_from=options.words_from)
        return result.value

    with tempfile.TemporaryDirectory() as scratch:
        hypothesis = write_and_align(chapter_samples, Path(scratch, "no_text.wav"))
        agreement = describe_agreement(reference, hypothesis)
        print(f"{reference.duration:.0f} s with no text: {agreement}")

        for seed in range(_MUSIC_MINUTES):
            music = generate_music(60 * SAMPLE_RATE, np.random.default_rng(seed))
            music_path = Path(scratch, f"music{seed}.wav")
            words = write_and_align(music / _MUSIC_AMPLITUDE_DIVISOR, music_path).words
            spoken_count = sum(word.end > word.start for word in words)
            counts = f"{len(words)} words invented, {spoken_count} spoken"
            print(f"A minute of generated music: {counts}")

        write_drifting_subtitles(reference, Path(scratch, "late.srt"))
        retimed = write_and_align(chapter_samples, Path(scratch, "late.wav"))
        errors = measure_cue_errors(reference, retimed)
        drift = f"{_SUBTITLE_DELAY_SECONDS} s late and {_SUBTITLE_DRIFT_PERCENT}% slow"
        close_count = sum(error <= WIDE_TOLERANCE_SECONDS for error in errors)
        print(f"{len(errors)} cues, {drift}: {close_count} right, at most {max(errors):.2f} s off")


if __name__ == "__main__":
    main()
