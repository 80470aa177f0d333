"""Each augmentation over speaker folds: python -m benchmarks.augmentation --root CORPUS"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_table
from speech import cli

SHORT_RUN = """model=mgru model.hidden_size=96 model.num_layers=2 model.conv_channels=[16,16]
model.dropout=0.1 model.layer_dropout=0.2 features.normalize=global augment=none data.folds=3
optimizer.lr=5e-3 trainer.max_epochs=30 trainer.eval_every_epochs=30 report=false""".split()
FOLDS, SEEDS = (1, 2), (1, 2)
CROPS = "crop_frames=60"
CONDITIONS = [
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


def held_out_per(settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        if cli.main(["train", *SHORT_RUN, *settings, f"hydra.run.dir={folder}"]):
            raise SystemExit(1)
        return json.loads(Path(folder, "results.json").read_text())["per"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True)
    root = parser.parse_args().root
    rates = {}
    for condition in CONDITIONS:
        own = [f"data.root={root}", *(f"augment.{setting}" for setting in condition.split())]
        runs = [[held_out_per([*own, f"data.fold={f}", f"seed={s}"]) for s in SEEDS] for f in FOLDS]
        rates[condition] = np.array(runs)
    rows = [
        [
            f"`{name}`" if name else "none",
            f"{per.mean():.1f}",
            f"{per.mean() - rates[CROPS].mean():+.1f}",
        ]
        for name, per in rates.items()
    ]
    print_table(["`augment.` settings", "PER", "Against crops alone"], rows)
    spread = np.sqrt(np.mean([per.var(axis=1, ddof=1) for per in rates.values()]))
    print(f"The standard deviation between seeds is {spread:.1f} points.")


if __name__ == "__main__":
    main()
