"""Whole commands, timed: python -m benchmarks.inference TIMIT_ROOT LIBRISPEECH_ROOT"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

import speech
from benchmarks.measuring import print_table, run_python
from benchmarks.word_edges import spoken_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.utterance import Utterance

PARTS = ["short", "hour", "wrong", "files"]


def write_speech(utterances: Sequence[Utterance], path: Path, seconds: float) -> np.ndarray:
    """The times at which each utterance begins, and at which the last one ends."""
    edges = np.cumsum([0, *(utterance.sample_count for utterance in utterances)]) / SAMPLE_RATE
    edges = edges[: 1 + edges.searchsorted(seconds)]
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for utterance in utterances[: len(edges) - 1]:
            file.write(utterance.read())
    return edges


def hour(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    """No sentence comes twice, and a random tenth of them are missing from the transcript."""
    edges = write_speech(utterances, audio := scratch / "hour.wav", 3600)
    missing = np.random.default_rng(0).random(len(edges) - 1) < 0.1
    texts = [
        [] if gone else (u.words or "").split()
        for u, gone in zip(utterances, missing, strict=False)
    ]
    audio.with_suffix(".txt").write_text("\n".join(map(" ".join, texts)))
    options = "--format", "json", "--out", scratch / "hour"
    aligning = run_python("-m", "speech", "align", checkpoint, audio, *options)
    found = json.loads((scratch / "hour/hour.json").read_bytes())
    middles = [(word["start"] + word["end"]) / 2 for word in found["words"]]
    sentences = np.arange(len(texts)).repeat([*map(len, texts)])
    starts, ends = np.reshape([(d["start"], d["end"]) for d in found["doubtful"]], (-1, 2)).T
    doubted = np.diff([(ends.clip(max=edge) - starts.clip(max=edge)).sum() for edge in edges])
    shares = doubted / np.diff(edges)
    row = [
        f"{aligning[0]:.0f} s, {aligning[1]:.2f} GB",
        f"{np.mean(edges.searchsorted(middles) - 1 == sentences):.2%}",
        f"{(shares[missing] > 0.5).sum()} of {missing.sum()}",
        f"{(shares[~missing] > 0).sum()} of {(~missing).sum()}",
        "{:.0f} s, {:.2f} GB".format(*run_python("-m", "speech", "transcribe", checkpoint, audio)),
    ]
    header = ["Aligning an hour", "Words in their sentence", "Missing sentences reported"]
    print_table([*header, "Others with a doubt", "Transcribing it"], [row])


def wrong(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    """Ten minutes, and the texts of other recordings."""
    edges = write_speech(utterances, scratch / "speech.wav", 600)
    soundfile.write(scratch / "silence.wav", np.zeros(round(edges[-1] * SAMPLE_RATE)), SAMPLE_RATE)
    own, others = (
        [word for utterance in part for word in (utterance.words or "").split()]
        for part in (utterances[: len(edges) - 1], utterances[len(edges) :])
    )
    size, rows = len(own), []
    for name, audio, before, said, after in [
        ("Its own text", "speech", 0, own, 0),
        ("First in a text ten times as long", "speech", 0, own, 9),
        ("In the middle of it", "speech", 4, own, 5),
        ("Last in it", "speech", 9, own, 0),
        ("Another text", "speech", 1, [], 0),
        ("Silence", "silence", 1, [], 0),
    ]:
        text = [*others[: before * size], *said, *others[before * size :][: after * size]]
        (scratch / f"{audio}.txt").write_text(" ".join(text))
        options = scratch / f"{audio}.wav", "--format", "json", "--out", scratch / "wrong"
        seconds, _ = run_python("-m", "speech", "align", checkpoint, *options)
        words = json.loads((scratch / f"wrong/{audio}.json").read_bytes())["words"]
        placed = np.array([word["end"] > word["start"] for word in words])
        right = placed[before * size :][: len(said)].sum()
        rows.append(
            [name, f"{seconds:.1f} s", f"{right:,} of {len(said):,}", f"{placed.sum() - right}"]
        )
    print_table(["Ten minutes", "Aligning", "Its words placed", "Other words placed"], rows)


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


def short(checkpoint: Path, utterance: Utterance, scratch: Path) -> None:
    speech.export(checkpoint, scratch / "model.onnx")
    commands = [
        ("-m", "speech", command, model, utterance.audio, "--out", scratch / "short")
        for command in ("align", "transcribe")
        for model in (checkpoint, scratch / "model.onnx")
    ]
    rounds = [[run_python(*command)[0] for command in commands] for _ in range(5)]
    row = [f"{statistics.median(own):.2f} s" for own in zip(*rounds, strict=True)]
    print_table(["Aligning one sentence", "From ONNX", "Transcribing it", "From ONNX"], [row])


def _splits(root: str) -> dict[str, list[Utterance]]:
    settings = DataSettings(root=root, cache_dir=None)
    return read_corpus(locate_corpus(settings), settings).splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timit")
    parser.add_argument("librispeech")
    parser.add_argument("--checkpoint", type=Path, default="english2")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    sentences = _splits(options.timit)["test"]
    with tempfile.TemporaryDirectory() as scratch:
        if "short" in options.only:
            short(options.checkpoint, sentences[0], Path(scratch))
        if parts := [part for part in (hour, wrong) if part.__name__ in options.only]:
            splits = _splits(options.librispeech)
            for part in parts:
                part(
                    options.checkpoint,
                    [*splits["test"], *splits["dev"], *splits["train"]],
                    Path(scratch),
                )
        if "files" in options.only:
            files(options.checkpoint, sentences, Path(scratch))


if __name__ == "__main__":
    main()
