"""Speed against peers timed in the same run: python -m benchmarks --root CORPUS"""

import argparse

import numpy as np
import torch

from benchmarks import features, steps
from benchmarks.measuring import describe_machine
from speech.data.corpora.corpus import Corpus, read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.devices import choose_device
from speech.training.optimization import choose_fastest_precision

PARTS = ["products", "steps", "lengths", "features"]


def _real_lengths(corpus: Corpus) -> list[int]:
    frames = [1 + utterance.sample_count // 160 for utterance in corpus.split("train")]
    return np.quantile(frames, (np.arange(steps.BATCH) + 0.5) / steps.BATCH).astype(int).tolist()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--root", help="a corpus; by default the one that train.py would find")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--networks", nargs="+", choices=steps.SHAPES, default=list(steps.SHAPES))
    parser.add_argument(
        "--lengths", nargs="+", choices=["equal", "real"], default=["equal", "real"]
    )
    options = parser.parse_args()

    device = choose_device(options.device)
    dtype = getattr(torch, options.precision or choose_fastest_precision(device))
    corpus = read_corpus(locate_corpus(DataSettings(root=options.root)))
    lengths = {"equal": [300] * steps.BATCH, "real": _real_lengths(corpus)}
    lengths = {kind: lengths[kind] for kind in options.lengths}
    print(
        f"{describe_machine(device)}. Frames, real ones from the {corpus.kind} corpus: {lengths}\n"
    )
    if "products" in options.only:
        steps.products(device, list(dict.fromkeys([torch.float32, dtype])), options.repeats)
    if "steps" in options.only:
        steps.against_peers(device, dtype, options.networks, lengths, options.repeats)
    if "lengths" in options.only:
        steps.over_lengths(device, dtype, options.repeats)
    if "features" in options.only:
        features.against_librosa(corpus, device, options.repeats)


if __name__ == "__main__":
    main()
