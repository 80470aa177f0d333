"""Speed against peers timed in the same run: python -m benchmarks --root CORPUS"""

import argparse

import numpy as np
import torch

from benchmarks import pipeline, steps
from benchmarks.timing import matrix_rate
from speech.corpora.corpus import read_corpus
from speech.corpora.settings import DataSettings
from speech.corpora.sources import locate_corpus
from speech.runtime.devices import choose_device, describe_device

PARTS = ["steps", "lengths", "features", "overheads"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--root", help="a corpus; by default the one that train.py would find")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()

    device = choose_device(options.device)
    corpus = read_corpus(locate_corpus(DataSettings(root=options.root)))
    frames = [1 + utterance.samples // 160 for utterance in corpus.split("train")]
    lengths = np.quantile(frames, (np.arange(steps.BATCH) + 0.5) / steps.BATCH).astype(int).tolist()
    rate = matrix_rate(device)
    print(f"{describe_device(device)}, torch {torch.__version__}, {rate / 1e9:,.0f} GFLOP/s")
    print(f"Equal lengths are 300 frames. Real ones, from the {corpus.kind} corpus: {lengths}\n")
    if "steps" in options.only:
        steps.against_peers(device, lengths, rate, options.repeats)
    if "lengths" in options.only:
        steps.over_lengths(device)
    if "features" in options.only:
        pipeline.features(corpus, device, options.repeats)
    if "overheads" in options.only:
        pipeline.overheads(corpus, device, options.repeats)


if __name__ == "__main__":
    main()
