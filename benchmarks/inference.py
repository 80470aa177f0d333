"""A checkpoint on its corpus's test recordings: python -m benchmarks.inference CHECKPOINT"""

import argparse
import itertools
import json
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.conditions import CONDITIONS
from benchmarks.timing import print_table, run_python
from benchmarks.word_edges import edge_errors, spoken_words
from speech import Recognizer
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.corpora.corpus import read_corpus
from speech.corpora.formats.timit_tree import find_tree
from speech.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.results import Word
from speech.logs import collected_warnings
from speech.model.checkpoint import load_checkpoint
from speech.text.intervals import Interval
from speech.text.timit import timit_inventory

PARTS = ["robustness", "words", "speed", "hour", "files"]


def robustness(recognizer: Recognizer, utterances: Sequence[Utterance], scratch: Path) -> None:
    """Each form is saved as a 16-bit WAV. What comes before the utterance is not scored."""
    rows, path = [], scratch / "form.wav"
    for name, change in CONDITIONS.items():
        scores = []
        for index, utterance in enumerate(utterances):
            samples, rate = change(
                utterance.read(), utterances[index - len(utterances) // 2].read()
            )
            soundfile.write(path, samples, rate, "PCM_16")
            start = len(samples) / rate - utterance.samples / SAMPLE_RATE
            with collected_warnings():
                heard = [s.phone for s in recognizer.transcribe(path) if s.end > start + 0.02]
            scores.append(score(utterance.phones, heard, "kaldi", timit_inventory()))
        errors, phones = sum(s.errors for s in scores), sum(len(s.reference) for s in scores)
        rows.append([name, f"{100 * errors / phones:.1f}"])
    print_table(["Recording", "PER"], rows)


def words(recognizer: Recognizer, utterances: Sequence[Utterance]) -> None:
    """Word edges against the .wrd files, and how often a right or a wrong text is flagged."""
    texts = [" ".join(word.label for word in spoken_words(utterance)) for utterance in utterances]
    right, wrong = (
        [recognizer.align(u.audio, text) for u, text in zip(utterances, own, strict=True)]
        for own in (texts, [*texts[1:], texts[0]])
    )
    misses = np.concatenate(
        [edge_errors(spoken_words(u), own.words) for u, own in zip(utterances, right, strict=True)]
    )
    header = [f"Word edges within {ms} ms" for ms in (10, 20, 50)]
    row = [f"{np.mean(misses <= ms / 1000):.1%}" for ms in (10, 20, 50)]
    row += [
        f"{sum(a.fits_badly or bool(a.doubtful) for a in own)} of {len(own)}"
        for own in (right, wrong)
    ]
    print_table([*header, "Right texts flagged", "Wrong texts flagged"], [row])


def hour(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path, hours: float) -> None:
    """The utterances over and over, with a random tenth of them missing from the transcript."""
    rng, now, true = np.random.default_rng(0), 0.0, list[Interval]()
    spans: dict[bool, list[Interval]] = {True: [], False: []}
    with soundfile.SoundFile(scratch / "long.wav", "w", SAMPLE_RATE, 1) as file:
        for utterance in itertools.cycle(utterances):
            if now >= 3600 * hours:
                break
            file.write(utterance.read())
            own = [
                Interval(now + start, now + end, word)
                for start, end, word in spoken_words(utterance)
            ]
            spans[missing := rng.random() < 0.1].append(Interval(own[0].start, own[-1].end, ""))
            true, now = true if missing else true + own, now + utterance.samples / SAMPLE_RATE
    (scratch / "long.txt").write_text(" ".join(word.label for word in true))
    options = "--format", "json", "--out", scratch / "long"
    seconds, memory = run_python(
        "-m", "speech", "align", checkpoint, scratch / "long.wav", *options
    )
    found = json.loads((scratch / "long/long.json").read_bytes())
    misses = edge_errors(true, [Word(**word) for word in found["words"]])
    starts, ends = np.reshape([(d["start"], d["end"]) for d in found["doubtful"]], (-1, 2)).T

    def reported(sentences: list[Interval], least: float) -> str:
        shares = [(ends.clip(a, b) - starts.clip(a, b)).sum() / (b - a) for a, b, _ in sentences]
        return f"{sum(share > least for share in shares)} of {len(shares):,}"

    row = [f"{seconds:.0f} s", f"{memory:.2f} GB", f"{np.mean(misses <= 0.05):.1%}"]
    row += [reported(spans[True], 0.5), reported(spans[False], 0)]
    header = [f"Aligning {hours:g} h", "Peak memory", "Word edges within 50 ms"]
    print_table([*header, "Missing sentences reported", "Others in doubt"], [row])


def files(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    """One word in each file, all in one folder."""
    word, seconds = max(spoken_words(utterances[0]), key=lambda w: w.end - w.start), []
    samples = utterances[0].read()[round(word.start * SAMPLE_RATE) : round(word.end * SAMPLE_RATE)]
    for count in (2_000, 20_000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            soundfile.write(folder / f"{number}.wav", samples, SAMPLE_RATE)
            (folder / f"{number}.lab").write_text(word.label)
        options = "--jobs", "2", "--out", scratch / f"aligned{count}"
        seconds.append(run_python("-m", "speech", "align", checkpoint, folder, *options)[0])
    row = [*(f"{own:.0f} s" for own in seconds), f"{seconds[1] / seconds[0]:.1f}×"]
    print_table(["Aligning 2,000 files", "20,000 files", "Ratio"], [row])


def speed(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    speech = np.concatenate([read_audio(utterance.audio) for utterance in utterances])
    soundfile.write(scratch / "hour.wav", np.resize(speech, 3600 * SAMPLE_RATE), SAMPLE_RATE)
    transcribe = "-m", "speech", "transcribe", checkpoint
    align = "-m", "speech", "align", checkpoint, "--out", scratch / "short"
    commands = (
        (*transcribe, utterances[0].audio),
        (*align, utterances[0].audio),
        ("-c", "import torch"),
    )
    rounds = [[run_python(*command)[0] for command in commands] for _ in range(5)]
    seconds, memory = run_python(*transcribe, scratch / "hour.wav")
    row = [f"{3600 / seconds:.0f}× real time", f"{memory:.2f} GB"]
    row += [f"{statistics.median(own):.2f} s" for own in zip(*rounds, strict=True)]
    header = ["Transcribing an hour", "Peak memory", "One short file", "Aligning it"]
    print_table([*header, "`import torch`"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--root", help="a corpus in TIMIT's format; by default the checkpoint's")
    parser.add_argument("--split", default="test")
    parser.add_argument("--hours", type=float, default=1.0, help="of the long alignment")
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
        if "hour" in options.only:
            hour(options.checkpoint, utterances, Path(scratch), options.hours)
        if "files" in options.only:
            files(options.checkpoint, utterances, Path(scratch))


if __name__ == "__main__":
    main()
