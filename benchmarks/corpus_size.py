"""Start-up time and memory on generated corpora: python -m benchmarks.corpus_size SCRATCH_DIR

The larger corpus and its cache take about 12 GB.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_table, run_python
from speech.corpora.settings import SyntheticSettings
from speech.corpora.synthetic.layout import generate_corpus

_PLUGIN = """
import json, pathlib, time
from speech import Callback, register_callback

@register_callback
class FirstStep(Callback):
    def after_step(self, output_dict):
        if self.global_step == 1:
            pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(time.time()))
"""


def measure(root: Path, scratch: Path, steps: int) -> tuple[float, float]:
    """Seconds until the first step has been taken, and the peak memory of the whole run."""
    plugin, started = scratch / "first_step.py", time.time()
    plugin.write_text(_PLUGIN)
    settings = [
        f"data.root={root}",
        f"data.cache_dir={scratch / 'cache'}",
        f"trainer.max_steps={steps}",
    ]
    settings += [
        f"plugins=[{plugin}]",
        "+callbacks.FirstStep={}",
        f"hydra.run.dir={scratch / 'run'}",
    ]
    _, memory = run_python("-m", "speech", "train", *settings)
    shutil.rmtree(scratch / "run")
    return json.loads(plugin.with_suffix(".json").read_text()) - started, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the generated corpora")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--steps", type=int, default=100, help="of the last warm run")
    options = parser.parse_args()
    rows = []
    for scale in options.scales:
        root = options.folder / f"times-{scale}"
        generate_corpus(root, SyntheticSettings(462 * scale, 50, 24, 94, words=7))
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            runs = [measure(root, Path(scratch), steps) for steps in (1, 1, 1, options.steps)]
            cache = sum(path.stat().st_size for path in Path(scratch).rglob("*.f32")) / 1e9
        (cold, *warm), memory = zip(*runs, strict=True)
        spread = f"{statistics.median(warm):.1f} s ({min(warm):.1f} to {max(warm):.1f})"
        figures = [f"{cold:.1f} s", spread, f"{max(memory):.2f} GB"]
        rows.append([f"{3696 * scale:,}", *figures, f"{cache:.2f} GB"])
    print_table(["Training utterances", "First step, cold", "Warm", "Peak memory", "Cache"], rows)


if __name__ == "__main__":
    main()
