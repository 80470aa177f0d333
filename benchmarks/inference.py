"""A checkpoint on its corpus's test recordings: python -m benchmarks.inference CHECKPOINT"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.timing import print_table, run_python
from speech import Recognizer
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.corpora.corpus import read_corpus
from speech.corpora.formats.timit_tree import find_tree
from speech.corpora.utterance import Utterance
from speech.errors import AlignmentError
from speech.evaluation.scoring import score
from speech.files import read_text
from speech.model.checkpoint import load_checkpoint
from speech.text.timit import timit_inventory
from speech.text.transcripts import find_transcript, read_transcript

PARTS = ["robustness", "words", "speed"]
_NOISE = 1e-4 * np.random.default_rng(0).standard_normal(5 * SAMPLE_RATE, np.float32)
_FORMS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, int]]] = {
    "As recorded": lambda x: (x, SAMPLE_RATE),
    "44.1 kHz stereo": lambda x: (np.tile(soxr.resample(x, SAMPLE_RATE, 44100), (2, 1)).T, 44100),
    "20 dB quieter": lambda x: (x / 10, SAMPLE_RATE),
    "After 5 s of zeros": lambda x: (np.concatenate([0 * _NOISE, x]), SAMPLE_RATE),
    "After 5 s of faint noise": lambda x: (np.concatenate([_NOISE, x]), SAMPLE_RATE),
}


def robustness(recognizer: Recognizer, utterances: Sequence[Utterance], scratch: Path) -> None:
    """Each form is saved as a 16-bit WAV, with the rounding that this brings."""
    rates, path = [], scratch / "form.wav"
    for change in _FORMS.values():
        scores = []
        for utterance in utterances:
            soundfile.write(path, *change(read_audio(utterance.audio)), "PCM_16")
            heard = [segment.phone for segment in recognizer.transcribe(path)]
            scores.append(score(utterance.phones, heard, "kaldi", timit_inventory()))
        rates.append(sum(s.errors for s in scores) / sum(len(s.reference) for s in scores))
    print_table(list(_FORMS), [[f"{100 * rate:.1f}" for rate in rates]])


def words(recognizer: Recognizer, utterances: Sequence[Utterance]) -> None:
    """Word edges against the .wrd files, and how often a right or a wrong text is flagged."""
    misses: list[float] = []
    flagged: dict[bool, list[bool]] = {True: [], False: []}
    texts = [read_transcript(find_transcript(u.audio, "words"), "words") for u in utterances]
    for utterance, text, other in zip(utterances, texts, [*texts[1:], texts[0]], strict=True):
        labels = find_transcript(utterance.audio, "words")
        rows = [
            line.split()
            for line in read_text(
                labels.with_suffix(".WRD" if labels.suffix.isupper() else ".wrd")
            ).splitlines()
        ]
        found = np.full((len(rows), 2), np.inf)  # A word that was not aligned counts as missed.
        try:
            alignment = recognizer.align(utterance.audio, text)
            matcher = SequenceMatcher(None, [r[2] for r in rows], [w.word for w in alignment.words])
            for at, word, count in matcher.get_matching_blocks():
                found[at : at + count] = np.reshape(
                    [(w.start, w.end) for w in alignment.words[word : word + count]], (-1, 2)
                )
            flagged[True].append(alignment.fits_badly)
            flagged[False].append(recognizer.align(utterance.audio, other).fits_badly)
        except AlignmentError as error:
            print(f"{utterance.id}: {error}")
        misses.extend(np.abs(found - np.array([r[:2] for r in rows], float) / SAMPLE_RATE).flat)
    header = [f"Word edges within {ms} ms" for ms in (10, 20, 50)]
    row = [f"{np.mean(np.array(misses) <= ms / 1000):.1%}" for ms in (10, 20, 50)]
    row += [f"{sum(flags)} of {len(flags)}" for flags in flagged.values()]
    print_table([*header, "Right texts flagged", "Wrong texts flagged"], [row])


def speed(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    speech = np.concatenate([read_audio(utterance.audio) for utterance in utterances])
    soundfile.write(scratch / "hour.wav", np.resize(speech, 3600 * SAMPLE_RATE), SAMPLE_RATE)
    command = "-m", "speech", "transcribe", checkpoint
    pairs = [
        (run_python(*command, utterances[0].audio)[0], run_python("-c", "import torch")[0])
        for _ in range(5)
    ]
    short, bare = map(statistics.median, zip(*pairs, strict=True))
    seconds, memory = run_python(*command, scratch / "hour.wav")
    row = [
        f"{3600 / seconds:.0f}× real time",
        f"{memory:.2f} GB",
        f"{short:.2f} s",
        f"{bare:.2f} s",
    ]
    print_table(["An hour of audio", "Peak memory", "One short file", "`import torch`"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--root", help="a corpus in TIMIT's format; by default the checkpoint's")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    root = options.root or load_checkpoint(options.checkpoint)["run"]["corpus"]["root"]
    corpus = read_corpus(find_tree(Path(root)))
    utterances, recognizer = corpus.split(options.split), Recognizer.load(options.checkpoint)
    print(f"{corpus.kind} corpus, {options.split} split\n")
    with tempfile.TemporaryDirectory() as scratch:
        if "robustness" in options.only:
            robustness(recognizer, utterances, Path(scratch))
        if "words" in options.only:
            words(recognizer, utterances)
        if "speed" in options.only:
            speed(options.checkpoint, utterances, Path(scratch))


if __name__ == "__main__":
    main()
