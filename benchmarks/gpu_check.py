"""Check everything that needs a GPU, and write one report.

    make gpu-check    # DEVICE=cpu rehearses the same steps without a GPU

The report has a section for each of four checks, with its verdict and its time:

1. The tests that are marked `gpu` pass.
2. A deterministic training on generated speech finishes.
3. The same training is killed and resumed, and ends with exactly the same weights.
4. A training step is timed against other implementations. `python -m benchmarks --help` explains
   that table.

A check that fails does not stop the others, but the exit status is 1. It needs no corpus, and the
Makefile installs SpeechBrain for it. docs/performance.md describes it.
"""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.measuring import describe_machine
from speech.devices import choose_device
from speech.errors import SpeechError
from speech.files import write_text

_PROJECT = Path(__file__).parent.parent
_STEPS_BEFORE_KILL = 40
_MAX_ERROR_CHARACTERS = 4000  # How much of a failed command's output the report shows.

# The training check makes these folders in the scratch folder, and the later checks read them.
_CORPUS = "corpus"
_UNINTERRUPTED_RUN = "uninterrupted"


def check_tests(device: torch.device, scratch: Path) -> str:
    """Run the GPU tests, and return pytest's summary line."""
    output = _run_python_for_output(
        "-m", "pytest", "-q", "-m", "gpu", SPEECH_TEST_DEVICE=device.type
    )
    return output.splitlines()[-1]


def check_training(device: torch.device, scratch: Path) -> str:
    """Train without interruption, and return the first line of the result."""
    output = _run_python_for_output(*_list_training_arguments(device, scratch, _UNINTERRUPTED_RUN))
    return output.splitlines()[0]


def check_resuming(device: torch.device, scratch: Path) -> str:
    """Kill and resume a training. Raise SpeechError unless it matches the uninterrupted one."""
    run_folder = scratch / "killed"
    command = [sys.executable, *_list_training_arguments(device, scratch, run_folder.name)]
    process = subprocess.Popen(command, cwd=_PROJECT, stderr=subprocess.DEVNULL)
    while _count_logged_steps(run_folder) < _STEPS_BEFORE_KILL:
        if process.poll() is not None:
            raise SpeechError("The run ended before it could be killed.")
        time.sleep(0.01)
    process.kill()
    process.wait()
    _run_python_for_output("train.py", f"resume={run_folder}")

    expected_weights = _load_last_weights(scratch / _UNINTERRUPTED_RUN)
    weights = _load_last_weights(run_folder)
    difference = max(
        float((expected_weights[name] - weights[name]).abs().max()) for name in expected_weights
    )
    if difference:
        raise SpeechError(f"Its weights differ from the unbroken run's, by up to {difference:.2g}.")
    return (
        f"Killed after step {_STEPS_BEFORE_KILL}, it resumed to the same weights as the unbroken "
        "run."
    )


def check_speed(device: torch.device, scratch: Path) -> str:
    """Time a training step against other implementations, and return the table."""
    networks = ["mgru-4x256", "cbhg"]
    if device.type == "cuda":
        networks.append("mgru-5x550")
    options = ["--device", device, "--root", scratch / _CORPUS, "--lengths", "equal"]
    return _run_python_for_output(
        "-m", "benchmarks", *options, "--only", "steps", "--networks", *networks
    )


CHECKS: dict[str, Callable[[torch.device, Path], str]] = {
    "Tests": check_tests,
    "Training on generated speech": check_training,
    "Killing and resuming": check_resuming,
    "A step against SpeechBrain and nn.GRU, which is cuDNN's on a GPU": check_speed,
}


def _run_python_for_output(*arguments: object, **environment_variables: str) -> str:
    """Run Python in the project's folder, and return its output. Raise SpeechError if it fails."""
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, **environment_variables}
    process = subprocess.run(command, capture_output=True, text=True, cwd=_PROJECT, env=environment)
    if process.returncode:
        output = process.stdout + process.stderr
        raise SpeechError(f"```\n{output[-_MAX_ERROR_CHARACTERS:]}\n```")
    return process.stdout


def _list_training_arguments(device: torch.device, scratch: Path, run_name: str) -> list[str]:
    """Return Python's arguments for a short, deterministic training on generated speech."""
    return [
        "train.py",
        "model=mgru",
        "data=synthetic",
        "trainer.max_epochs=5",
        "trainer.deterministic=true",
        "report=false",
        f"data.root={scratch / _CORPUS}",
        f"data.cache_dir={scratch / 'cache'}",
        f"trainer.device={device}",
        f"hydra.run.dir={scratch / run_name}",
    ]


def _count_logged_steps(run_folder: Path) -> int:
    """Return the number of lines in a run's metrics.jsonl, which has one for each step."""
    metrics_path = run_folder / "metrics.jsonl"
    return metrics_path.read_bytes().count(b"\n") if metrics_path.exists() else 0


def _load_last_weights(run_folder: Path) -> dict[str, torch.Tensor]:
    return torch.load(run_folder / "checkpoints/last.pt", weights_only=True)["net"]


def main() -> int:
    """Run the checks, save the report after each one, and return the exit status."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--out", type=Path, default=Path("outputs/gpu-check.md"), help="the report's file"
    )
    options = parser.parse_args()
    try:
        device = choose_device(options.device)
    except SpeechError as error:
        print(f"No usable GPU was found, so nothing was checked. {error}", file=sys.stderr)
        print("To rehearse the steps: make gpu-check DEVICE=cpu", file=sys.stderr)
        return 1

    title = "GPU check" if device.type == "cuda" else "A rehearsal of the GPU check, with no GPU"
    paragraphs = [f"# {title}", describe_machine(device)]
    exit_status = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, check in CHECKS.items():
            print(f"{name} ...", file=sys.stderr)
            start_time = time.monotonic()
            try:
                details = check(device, Path(scratch))
                verdict = "passed"
            except (SpeechError, OSError) as error:
                details = str(error)
                verdict = "FAILED"
                exit_status = 1
            seconds = time.monotonic() - start_time
            paragraphs += [f"## {name}: {verdict} in {seconds:.0f} s", details.strip()]
            write_text(options.out, "\n\n".join(paragraphs) + "\n")
    print("\n\n".join([*paragraphs, f"This report is in {options.out}"]))
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
