"""Time whole trainings on the CPU.

    python -m benchmarks.training [--against CHECKOUT]

`--only` chooses among the first two tables, and `--against` adds the third. Times are medians.

epoch      The share of an epoch's time that goes to the network and the optimiser. Its steps
           are timed again on batches that are already in memory. The first column divides that
           time by the time of the real steps. The second adds the dev evaluation to the divisor.
sharing    The time of one training, and of two that run at once on the same cores.
--against  The time of `python train.py` here and in another checkout of the project.

It generates its own speech. The results are in docs/performance.md.
"""

import statistics
import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import speech
from benchmarks.measuring import CPU, describe_machine, print_table, run_python, time_in_turn
from speech.data.corpora.settings import SyntheticSettings
from speech.data.corpora.synthesiser import Voice
from speech.data.corpora.synthetic import generate_corpus, make_sentence, write_utterance

TABLES = ["epoch", "sharing"]
# The overrides of each row of the `epoch` table, separated by spaces.
RECIPES = ["model=mgru loss=ctc", "model=mgru", "model=cbhg augment.crop_frames=0"]

_PROJECT = Path(__file__).parent.parent
_MIN_SENTENCE_WORDS = 2
_MAX_SENTENCE_WORDS = 38
_DEFAULT_CORPUS = "default"  # The folder, in the scratch folder, of the default generated corpus.


class EpochTimer(speech.Callback):
    """Times each epoch, and then repeats its steps with only the network and the optimiser.

    Attributes:
        shares_of_steps: For each epoch, the time of the repeat divided by that of the real steps.
        shares_with_dev: The same, divided by the time of the real steps and the dev evaluation.
    """

    trainer: speech.TIMITTrainer

    def __init__(self) -> None:
        self.shares_of_steps: list[float] = []
        self.shares_with_dev: list[float] = []

    def before_epoch(self) -> None:
        """Start the clock."""
        self._epoch_start_time = time.perf_counter()

    def after_epoch(self) -> None:
        """Note the time of the steps. The dev evaluation comes after this hook."""
        self._step_seconds = time.perf_counter() - self._epoch_start_time

    def trigger(self) -> None:
        """Repeat the steps, and record the shares. This runs after each epoch's dev evaluation."""
        seconds_with_dev = time.perf_counter() - self._epoch_start_time
        batches = list(self.trainer.batches.epoch(self.epoch_num))
        start_time = time.perf_counter()
        for batch in batches:
            self.trainer.compute_gradients(batch)
            self.trainer.optimizer.step()
        network_seconds = time.perf_counter() - start_time
        self.shares_of_steps.append(network_seconds / self._step_seconds)
        self.shares_with_dev.append(network_seconds / seconds_with_dev)


def generate_corpus_of_mixed_lengths(root: Path) -> None:
    """Generate a corpus whose training utterances last from 1 to about 17 seconds."""
    sizes = SyntheticSettings(train_speakers=20, dev_speakers=1, test_speakers=1, words=20)
    generate_corpus(root, sizes)
    # Replace each training utterance by one with a random number of words.
    rng = np.random.default_rng(0)
    for label_path in sorted(root.glob("TRAIN/*/*/*.PHN")):
        word_count = int(rng.integers(_MIN_SENTENCE_WORDS, _MAX_SENTENCE_WORDS + 1))
        sentence = make_sentence(rng, word_count)
        voice = Voice.draw(rng, female=False)
        write_utterance(label_path.with_suffix(""), sentence, voice, rng)


def time_epochs(scratch: Path, repeats: int) -> None:
    """Print the `epoch` table."""
    root = scratch / "mixed-lengths"
    generate_corpus_of_mixed_lengths(root)
    overrides = [
        f"data.root={root}",
        f"data.cache_dir={scratch / 'cache'}",
        "report=false",
        "trainer.batch_seconds=60",
        f"trainer.max_epochs={1 + repeats}",  # The first epoch is a warm-up.
    ]
    rows = []
    for recipe in RECIPES:
        timer = EpochTimer()
        speech.train(speech.load_config(*recipe.split(), *overrides), scratch / recipe, [timer])
        share_of_steps = statistics.median(timer.shares_of_steps[1:])
        share_with_dev = statistics.median(timer.shares_with_dev[1:])
        rows.append([f"`{recipe}`", f"{share_of_steps:.0%}", f"{share_with_dev:.0%}"])
    print_table(["Recipe", "Network and optimiser, of an epoch", "With its dev score"], rows)


def run_training(scratch: Path, checkout: Path, *overrides: str) -> None:
    """Run a checkout's train.py on the default generated corpus, and discard the run."""
    with tempfile.TemporaryDirectory(dir=scratch) as run_folder:
        run_python(
            "train.py",
            f"data.root={scratch / _DEFAULT_CORPUS}",
            f"data.cache_dir={scratch / 'cache'}",
            *overrides,
            f"hydra.run.dir={run_folder}",
            folder=checkout,
        )


def time_shared_cores(scratch: Path, repeats: int) -> None:
    """Print the `sharing` table."""

    def train_at_once(training_count: int) -> None:
        with ThreadPoolExecutor(training_count) as pool:
            trainings = [
                pool.submit(run_training, scratch, _PROJECT, "trainer.max_epochs=5")
                for _ in range(training_count)
            ]
            for training in trainings:
                training.result()

    tasks = {"one": lambda: train_at_once(1), "two": lambda: train_at_once(2)}
    seconds = time_in_turn(tasks, CPU, repeats)
    ratio = seconds["two"] / seconds["one"]
    row = [f"{seconds['one']:.1f} s", f"{seconds['two']:.1f} s", f"{ratio:.2f}×"]
    print_table(["One training", "Two side by side", "Ratio"], [row])


def time_against_checkout(scratch: Path, other_checkout: Path, repeats: int) -> None:
    """Print the table of `--against`."""
    for checkout in (_PROJECT, other_checkout):
        run_training(scratch, checkout, "trainer.max_steps=1")  # This fills the caches.
    tasks = {
        "this": lambda: run_training(scratch, _PROJECT),
        "other": lambda: run_training(scratch, other_checkout),
    }
    seconds = time_in_turn(tasks, CPU, repeats, warm_ups=0)
    speed_up = seconds["other"] / seconds["this"]
    row = [f"{seconds['this']:.1f} s", f"{seconds['other']:.1f} s", f"{speed_up:.2f}×"]
    print_table(["`python train.py`", "In the other checkout", "Speed-up"], [row])


def main() -> None:
    """Print the machine's description and the tables that the command line asks for."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, help="another checkout to time train.py in")
    parser.add_argument("--repeats", type=int, default=5, help="the number of times in a median")
    parser.add_argument("--only", nargs="*", choices=TABLES, default=TABLES)
    options = parser.parse_args()

    print(f"{describe_machine(CPU)}\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        generate_corpus(scratch / _DEFAULT_CORPUS, SyntheticSettings())
        if "epoch" in options.only:
            time_epochs(scratch, options.repeats)
        if "sharing" in options.only:
            time_shared_cores(scratch, options.repeats)
        if options.against:
            time_against_checkout(scratch, options.against, options.repeats)


if __name__ == "__main__":
    main()
