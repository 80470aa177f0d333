"""All that needs a card, in one report: make gpu-check, or with DEVICE=cpu to rehearse it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.measuring import describe_machine
from speech.devices import choose_device
from speech.errors import SpeechError
from speech.files import write_text

_PROJECT = Path(__file__).parent.parent
_KILLED_AT = 40


def _python(*arguments: object, **variables: str) -> str:
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **variables}
    done = subprocess.run(command, capture_output=True, text=True, cwd=_PROJECT, env=environment)
    if done.returncode:
        raise SpeechError(f"```\n{(done.stdout + done.stderr)[-4000:]}\n```")
    return done.stdout


def _tests(device: torch.device, scratch: Path) -> str:
    return _python("-m", "pytest", "-q", "-m", "gpu", SPEECH_TEST_DEVICE=device.type).splitlines()[
        -1
    ]


def _training(device: torch.device, scratch: Path, run: str) -> list[str]:
    settings = (
        "model=mgru data=synthetic trainer.max_epochs=5 trainer.deterministic=true report=false"
    )
    places = [f"data.root={scratch / 'corpus'}", f"data.cache_dir={scratch / 'cache'}"]
    places += [f"trainer.device={device}", f"hydra.run.dir={scratch / run}"]
    return ["train.py", *settings.split(), *places]


def _train(device: torch.device, scratch: Path) -> str:
    return _python(*_training(device, scratch, "whole")).splitlines()[0]


def _kill_and_resume(device: torch.device, scratch: Path) -> str:
    command = [sys.executable, *_training(device, scratch, "killed")]
    process = subprocess.Popen(command, cwd=_PROJECT, stderr=subprocess.DEVNULL)
    metrics = scratch / "killed/metrics.jsonl"
    while not (metrics.exists() and metrics.read_bytes().count(b"\n") >= _KILLED_AT):
        if process.poll() is not None:
            raise SpeechError("The run ended before it could be killed.")
        time.sleep(0.01)
    process.kill()
    process.wait()
    _python("train.py", f"resume={scratch / 'killed'}")
    whole, resumed = (
        torch.load(scratch / run / "checkpoints/last.pt", weights_only=True)["net"]
        for run in ("whole", "killed")
    )
    gap = max(float((whole[key] - resumed[key]).abs().max()) for key in whole)
    if gap:
        raise SpeechError(f"Its weights differ from the unbroken run's, by up to {gap:.2g}.")
    return f"Killed after step {_KILLED_AT}, it resumed to the same weights as the unbroken run."


def _benchmarks(device: torch.device, scratch: Path) -> str:
    networks = ["mgru-4x256", "cbhg", *(["mgru-5x550"] if device.type == "cuda" else [])]
    options = ["--device", device, "--root", scratch / "corpus", "--lengths", "equal"]
    return _python("-m", "benchmarks", *options, "--only", "steps", "--networks", *networks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu-check.md"))
    options = parser.parse_args()
    try:
        device = choose_device(options.device)
    except SpeechError as error:
        print(f"No usable GPU was found, so nothing was checked. {error}", file=sys.stderr)
        print("To rehearse the steps: make gpu-check DEVICE=cpu", file=sys.stderr)
        return 1
    checks: dict[str, Callable[[torch.device, Path], str]] = {
        "Tests": _tests,
        "Training on generated speech": _train,
        "Killing and resuming": _kill_and_resume,
        "A step against SpeechBrain and nn.GRU, which is cuDNN's on a card": _benchmarks,
    }
    title = "GPU check" if device.type == "cuda" else "A rehearsal of the GPU check, with no GPU"
    parts, failed = [f"# {title}", describe_machine(device)], False
    with tempfile.TemporaryDirectory() as scratch:
        for name, check in checks.items():
            print(f"{name} ...", file=sys.stderr)
            started, verdict = time.monotonic(), "passed"
            try:
                text = check(device, Path(scratch))
            except (SpeechError, OSError) as error:
                text, verdict, failed = str(error), "FAILED", True
            parts += [f"## {name}: {verdict} in {time.monotonic() - started:.0f} s", text.strip()]
            write_text(options.out, "\n\n".join(parts) + "\n")
    print("\n\n".join([*parts, f"This report is in {options.out}"]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
