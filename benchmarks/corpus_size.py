"""Start-up time and memory on generated corpora: python -m benchmarks.corpus_size SCRATCH_DIR

The two corpora and their caches take about 6 GB.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measuring import print_table, run_python
from speech.audio import SAMPLE_RATE
from speech.data.corpora.settings import SyntheticSettings
from speech.data.corpora.synthetic import generate_corpus
from speech.text import dictionary

_PLUGIN = """
import json, os, pathlib, time
from speech import Callback, register_callback

@register_callback
class FirstStep(Callback):
    def after_step(self, output_dict):
        if self.global_step == 1:
            pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(time.time()))
            time.sleep(0.2)  # for its memory to be read
            os._exit(0)
"""


def measure(root: Path, scratch: Path, augment: str) -> tuple[float, float]:
    """Seconds until the first step has been taken, and the peak memory by then."""
    plugin, started = scratch / "first_step.py", time.time()
    plugin.write_text(_PLUGIN)
    settings = [
        f"data.root={root}",
        f"data.cache_dir={scratch / 'cache'}",
        augment,
    ]
    settings += [
        f"plugins=[{plugin}]",
        "+callbacks.FirstStep={}",
        f"hydra.run.dir={scratch / 'run'}",
    ]
    _, memory = run_python("-m", "speech", "train", *settings)
    shutil.rmtree(scratch / "run")
    return json.loads(plugin.with_suffix(".json").read_text()) - started, memory


def _timit_shape(root: Path) -> None:
    generate_corpus(root, SyntheticSettings(462, 50, 24, 94, words=7))


def _librispeech_size(root: Path) -> None:
    """280,000 files of noise, each 0.2 s long. Most transcripts have 130 phones or so."""
    if root.exists():
        return
    rng = np.random.default_rng(0)
    vocabulary = [word for word in dictionary.load_cmudict() if word.isalpha()]
    vocabulary = [word.upper() for word in vocabulary[::2]]
    for speaker in range(2800):
        subset = "dev-clean" if speaker < 27 else "test-clean" if speaker < 54 else "train-other"
        folder, lines = root / subset / str(speaker) / "1", []
        folder.mkdir(parents=True)
        for number in range(100):
            name, noise = f"{speaker}-1-{number:04}", rng.integers(-999, 999, 3200, np.int16)
            soundfile.write(folder / f"{name}.wav", noise, SAMPLE_RATE)
            words = [vocabulary[i] for i in rng.integers(len(vocabulary), size=20)]
            lines.append(f"{name} {' '.join(words) if rng.random() < 0.9 else 'SHE'}\n")
        (folder / f"{speaker}-1.trans.txt").write_text("".join(lines))


CORPORA = {
    "timit": (_timit_shape, "augment=default"),
    "librispeech": (_librispeech_size, "augment=none"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the generated corpora")
    parser.add_argument("--only", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--repeats", type=int, default=3, help="of the warm start")
    options = parser.parse_args()
    rows = []
    for name in options.only:
        generate, augment = CORPORA[name]
        generate(options.folder / name)
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            cold, *warm = (
                measure(options.folder / name, Path(scratch), augment)
                for _ in range(1 + options.repeats)
            )
        seconds, memory = zip(*warm, strict=True)
        spread = f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
        rows.append([name, f"{cold[0]:.0f} s", spread, f"{max(memory):.2f} GB"])
    print_table(["Shaped like", "First step, cold", "Warm", "Peak memory, warm"], rows)


if __name__ == "__main__":
    main()
