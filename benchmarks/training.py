"""Whole trainings on generated speech: python -m benchmarks.training [--against CHECKOUT]"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import speech
from benchmarks.measuring import describe_machine, medians, print_table, run_python
from speech.data.corpora.settings import SyntheticSettings
from speech.data.corpora.synthesiser import Voice
from speech.data.corpora.synthetic import generate_corpus, make_sentence, write_utterance

PARTS = ["epoch", "sharing"]
_PROJECT, _CPU = Path(__file__).parent.parent, torch.device("cpu")


class BareEpoch(speech.Callback):
    """After each epoch, takes its steps again on ready batches, with nothing around them."""

    trainer: speech.TIMITTrainer

    def __init__(self) -> None:
        self.shares: list[tuple[float, float]] = []

    def before_epoch(self) -> None:
        self._started = time.perf_counter()

    def after_epoch(self) -> None:
        self._steps = time.perf_counter() - self._started

    def trigger(self) -> None:
        scored = time.perf_counter() - self._started
        feeds, started = list(self.trainer.batches.epoch(self.epoch_num)), time.perf_counter()
        for feed in feeds:
            self.trainer.compute_gradients(feed)
            self.trainer.optimizer.step()
        bare = time.perf_counter() - started
        self.shares.append((bare / self._steps, bare / scored))


def epoch_shares(scratch: Path, repeats: int) -> None:
    root, rng = scratch / "long", np.random.default_rng(0)
    generate_corpus(root, SyntheticSettings(20, 1, 1, words=20))
    for labels in sorted(root.glob("TRAIN/*/*/*.PHN")):  # From 1 to about 17 seconds.
        words = make_sentence(rng, int(rng.integers(2, 39)))
        write_utterance(labels.with_suffix(""), words, Voice.draw(rng, female=False), rng)
    settings = [f"data.root={root}", f"data.cache_dir={scratch / 'cache'}", "report=false"]
    settings += ["trainer.batch_seconds=60", f"trainer.max_epochs={repeats + 1}"]
    rows = []
    for choice in ("model=mgru loss=ctc", "model=mgru", "model=cbhg augment.crop_frames=0"):
        bare = BareEpoch()
        speech.train(speech.load_config(*choice.split(), *settings), scratch / choice, [bare])
        shares = map(statistics.median, zip(*bare.shares[1:], strict=True))
        rows.append([f"`{choice}`", *(f"{share:.0%}" for share in shares)])
    print_table(["Recipe", "Network and optimiser, of an epoch", "With its dev score"], rows)


def _train(scratch: Path, checkout: Path, *settings: str) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        places = [f"data.root={scratch / 'default'}", f"data.cache_dir={scratch / 'cache'}"]
        run_python("train.py", *places, *settings, f"hydra.run.dir={folder}", folder=checkout)


def side_by_side(scratch: Path, repeats: int) -> None:
    def jobs(count: int) -> None:
        with ThreadPoolExecutor(count) as pool:
            list(
                pool.map(lambda _: _train(scratch, _PROJECT, "trainer.max_epochs=5"), range(count))
            )

    seconds = medians({"one": lambda: jobs(1), "two": lambda: jobs(2)}, _CPU, repeats)
    row = [*(f"{s:.1f} s" for s in seconds.values()), f"{seconds['two'] / seconds['one']:.2f}×"]
    print_table(["One training", "Two side by side", "Ratio"], [row])


def against_checkout(scratch: Path, other: Path, repeats: int) -> None:
    for checkout in (_PROJECT, other):  # This fills the caches.
        _train(scratch, checkout, "trainer.max_steps=1")
    runs = {"ours": lambda: _train(scratch, _PROJECT), "other": lambda: _train(scratch, other)}
    seconds = medians(runs, _CPU, repeats, warm_ups=0)
    row = [*(f"{s:.1f} s" for s in seconds.values()), f"{seconds['other'] / seconds['ours']:.2f}×"]
    print_table(["`python train.py`", "In the other checkout", "Speed-up"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout to time train.py in")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    print(f"{describe_machine(_CPU)}\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        generate_corpus(scratch / "default", SyntheticSettings())
        if "epoch" in options.only:
            epoch_shares(scratch, options.repeats)
        if "sharing" in options.only:
            side_by_side(scratch, options.repeats)
        if options.against:
            against_checkout(scratch, options.against, options.repeats)


if __name__ == "__main__":
    main()
