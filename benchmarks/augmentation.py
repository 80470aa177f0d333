"""Measure what each augmentation gains in a short training.

    python -m benchmarks.augmentation --root CORPUS

For each choice of `augment.` settings, it trains a small minimal GRU four times: with each of two
seeds, on two of the three cross-validation folds of the speakers.

PER                  The phone error rate on the held-out speakers, as the mean of the four runs.
Against crops alone  The difference from the row whose only augmentation is training on random
                     crops of the utterances. Below 0 is a gain.

The last line gives the standard deviation between runs that differ only in their seed, pooled over
all rows and folds. It shows how much of a difference may be chance.

Any training corpus will do. The result in docs/results.md is for TIMIT's open sample.
"""

import contextlib
import json
import sys
import tempfile
from argparse import ArgumentParser, RawTextHelpFormatter
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_table
from speech import cli

# The overrides that all runs share.
SHORT_TRAINING = [
    "model=mgru",
    "model.hidden_size=96",
    "model.num_layers=2",
    "model.conv_channels=[16,16]",
    "model.dropout=0.1",
    "model.layer_dropout=0.2",
    "features.normalize=global",
    "augment=none",
    "data.folds=3",
    "optimizer.lr=5e-3",
    "trainer.max_epochs=30",
    "trainer.eval_every_epochs=30",
    "report=false",
]
FOLDS = (1, 2)
SEEDS = (1, 2)

# The overrides of each row, separated by spaces and without their prefix `augment.`.
# `variants` is the number of perturbed copies of each waveform.
CROPS = "crop_frames=60"
AUGMENTATIONS = [
    "",
    CROPS,
    f"{CROPS} variants=6 speed=0.15",
    f"{CROPS} variants=6 vtlp=0.1",
    f"{CROPS} variants=6 noise_probability=0.5",
    f"{CROPS} gain_db=4 tilt_db=8",
    f"{CROPS} time_masks=1",
    f"{CROPS} frequency_masks=1",
    f"{CROPS} patch_probability=0.5",
    f"{CROPS} patch_probability=0.5 patch_place=centre",
    f"{CROPS} cutmix_probability=0.5",
]


def train_and_score(root: str, augmentation: str, fold: int, seed: int) -> float:
    """Run one short training, and return its PER on the fold's held-out speakers."""
    overrides = [*SHORT_TRAINING, f"data.root={root}", f"data.fold={fold}", f"seed={seed}"]
    overrides += [f"augment.{setting}" for setting in augmentation.split()]
    # Standard output is kept for the table.
    with tempfile.TemporaryDirectory() as run_folder, contextlib.redirect_stdout(sys.stderr):
        exit_status = cli.main(["train", *overrides, f"hydra.run.dir={run_folder}"])
        if exit_status:
            raise SystemExit(1)
        return json.loads(Path(run_folder, "results.json").read_text())["per"]


def main() -> None:
    """Run all the trainings, and print the table."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("--root", required=True, help="the folder of the corpus")
    root = parser.parse_args().root

    pers_by_augmentation = {}  # Each array is (folds, seeds).
    for augmentation in AUGMENTATIONS:
        pers_by_augmentation[augmentation] = np.array(
            [[train_and_score(root, augmentation, fold, seed) for seed in SEEDS] for fold in FOLDS]
        )

    per_with_crops = pers_by_augmentation[CROPS].mean()
    rows = []
    for augmentation, pers in pers_by_augmentation.items():
        name = f"`{augmentation}`" if augmentation else "none"
        rows.append([name, f"{pers.mean():.1f}", f"{pers.mean() - per_with_crops:+.1f}"])
    print_table(["`augment.` settings", "PER", "Against crops alone"], rows)

    seed_variances = [pers.var(axis=1, ddof=1) for pers in pers_by_augmentation.values()]
    seed_deviation = np.sqrt(np.mean(seed_variances))
    print(f"The standard deviation between seeds is {seed_deviation:.1f} points.")


if __name__ == "__main__":
    main()
