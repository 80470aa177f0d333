"""Measure how long a training takes to start on a large corpus, and how much memory it needs.

    python -m benchmarks.corpus_size SCRATCH_DIR

It runs `speech train` with the default network, and ends the process after the first step.

First step, cold  The time from the start of the command to the end of that step, with an empty
                  feature cache.
Warm              The same with a full cache: the median and the range of the repeats.
Peak memory       The highest resident memory of any warm start.

It generates two corpora in SCRATCH_DIR, and keeps them: one with TIMIT's numbers of speakers and
utterances, and one with as many files as LibriSpeech. With their feature caches, which are
temporary, they take about 6 GB. The result is in docs/performance.md.
"""

import shutil
import statistics
import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.measuring import ProcessUsage, print_table, run_python
from speech.audio import SAMPLE_RATE
from speech.data.corpora.settings import SyntheticSettings
from speech.data.corpora.synthetic import generate_corpus
from speech.text.dictionary import load_cmudict

# The corpus that has as many files as LibriSpeech.
_SPEAKERS_BY_SUBSET = {"dev-clean": 27, "test-clean": 27, "train-other": 2746}
_UTTERANCES_PER_SPEAKER = 100
_UTTERANCE_SAMPLES = 3200  # 0.2 s
_WORDS_PER_TRANSCRIPT = 20  # About 130 phones
_NOISE_AMPLITUDE = 999  # In 16-bit sample values
# A long transcript has more phones than its short file has frames. The other transcripts are one
# short word, so that some utterances can be trained on.
_LONG_TRANSCRIPT_SHARE = 0.9

# A plugin that writes the time of the first step's end to first_step.txt, and ends the process.
_PLUGIN_SOURCE = """
import os
import time
from pathlib import Path

from speech import Callback, register_callback


@register_callback
class FirstStep(Callback):
    def after_step(self, output_dict):
        Path(__file__).with_suffix(".txt").write_text(str(time.time()))
        time.sleep(0.2)  # The parent process reads the peak memory meanwhile.
        os._exit(0)
"""


def generate_timit_sized_corpus(root: Path) -> None:
    """Generate speech with TIMIT's numbers of speakers, utterances and words."""
    sizes = SyntheticSettings(
        train_speakers=462, dev_speakers=50, test_speakers=24, other_test_speakers=94, words=7
    )
    generate_corpus(root, sizes)


def generate_librispeech_sized_corpus(root: Path) -> None:
    """Write 280,000 short files of noise in LibriSpeech's layout, unless `root` exists."""
    if root.exists():
        return
    # An interrupted call must not leave a part of the corpus at `root`.
    partial_root = root.with_suffix(".partial")
    rng = np.random.default_rng(0)
    vocabulary = [word.upper() for word in load_cmudict() if word.isalpha()][::2]  # Half of them.
    subset_by_speaker = [
        subset for subset, count in _SPEAKERS_BY_SUBSET.items() for _ in range(count)
    ]
    for speaker, subset in enumerate(subset_by_speaker):
        chapter_folder = partial_root / subset / str(speaker) / "1"
        chapter_folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for number in range(_UTTERANCES_PER_SPEAKER):
            utterance_id = f"{speaker}-1-{number:04}"
            noise = rng.integers(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE, _UTTERANCE_SAMPLES, np.int16)
            soundfile.write(chapter_folder / f"{utterance_id}.wav", noise, SAMPLE_RATE)
            word_indices = rng.integers(len(vocabulary), size=_WORDS_PER_TRANSCRIPT)
            transcript = " ".join(vocabulary[index] for index in word_indices)
            if rng.random() >= _LONG_TRANSCRIPT_SHARE:
                transcript = "SHE"
            lines.append(f"{utterance_id} {transcript}\n")
        (chapter_folder / f"{speaker}-1.trans.txt").write_text("".join(lines))
    partial_root.rename(root)


class GeneratedCorpus(NamedTuple):
    """The function that writes a corpus, and the choice of `augment=` to train on it with."""

    generate: Callable[[Path], None]
    augment: str


CORPORA = {
    "timit": GeneratedCorpus(generate_timit_sized_corpus, augment="default"),
    "librispeech": GeneratedCorpus(generate_librispeech_sized_corpus, augment="none"),
}


def measure_start(root: Path, augment: str, scratch: Path) -> ProcessUsage:
    """Return a training's time and peak memory up to the end of its first step.

    The feature cache stays in `scratch`, so only the first call with that folder is a cold start.
    """
    plugin = scratch / "first_step.py"
    plugin.write_text(_PLUGIN_SOURCE)
    run_folder = scratch / "run"
    overrides = [
        f"data.root={root}",
        f"data.cache_dir={scratch / 'cache'}",
        f"augment={augment}",
        f"plugins=[{plugin}]",
        "+callbacks.FirstStep={}",
        f"hydra.run.dir={run_folder}",
    ]
    start_time = time.time()
    usage = run_python("-m", "speech", "train", *overrides)
    shutil.rmtree(run_folder)
    first_step_time = float(plugin.with_suffix(".txt").read_text())
    return ProcessUsage(first_step_time - start_time, usage.peak_gigabytes)


def main() -> None:
    """Generate the corpora, and print a row for each."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the generated corpora are kept")
    parser.add_argument("--only", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--repeats", type=int, default=3, help="the number of warm starts")
    options = parser.parse_args()

    rows = []
    for name in options.only:
        generate, augment = CORPORA[name]
        root = options.folder / name
        generate(root)
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            scratch = Path(folder)
            cold_start = measure_start(root, augment, scratch)
            warm_starts = [measure_start(root, augment, scratch) for _ in range(options.repeats)]
        seconds = [start.seconds for start in warm_starts]
        warm_cell = f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
        peak_gigabytes = max(start.peak_gigabytes for start in warm_starts)
        rows.append([name, f"{cold_start.seconds:.0f} s", warm_cell, f"{peak_gigabytes:.2f} GB"])
    print_table(["Shaped like", "First step, cold", "Warm", "Peak memory, warm"], rows)


if __name__ == "__main__":
    main()
