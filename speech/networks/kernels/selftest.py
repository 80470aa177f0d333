"""The GPU kernel proves itself in a child process, and the verdict is kept on disk.

After an illegal address every CUDA call of that process fails, so no `except` could save a run.
"""

import faulthandler
import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from speech.cluster import preemption_signal
from speech.files import write_json
from speech.networks.kernels.benchmark import Case, Trial

_TIME_LIMIT = 180  # seconds, for starting, compiling and running
_PROGRAM = f"from {__name__} import main; main()"
_SOURCES = [Path(__file__).with_name(f"{name}.py") for name in ("gpu", "gpu_kernels", "operands")]
_NOT_TRIED = 75  # The child's exit status when the kernel had no fair chance.


class Verdict(NamedTuple):
    fault: str | None
    is_new: bool = True
    record: Path | None = None


def verdict_on(device: torch.device, case: Case, platform: list[str]) -> Verdict:
    """`platform` names the card and the versions. Of several processes one tries, and all read."""
    facts = [*platform, repr(case)]
    digest = hashlib.sha256(b"".join([repr(facts).encode(), *map(Path.read_bytes, _SOURCES)]))
    record = user_cache_path("timit-speech", False) / "kernels" / f"{digest.hexdigest()[:32]}.json"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # The disk is read-only, or has no locks.
            record.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(record.with_suffix(".lock"), 2 * _TIME_LIMIT))
        with suppress(OSError, ValueError, KeyError, TypeError):
            return Verdict(json.loads(record.read_bytes())["fault"], False, record)
        fault, is_final = _try_in_child(device, case)
        if is_final:
            with suppress(OSError):
                write_json(record, {"fault": fault, "for": facts})
                return Verdict(fault, True, record)
        return Verdict(fault)


def _try_in_child(device: torch.device, case: Case) -> tuple[str | None, bool]:
    """What went wrong, and whether another try would end alike."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            input=pickle.dumps((device, case)),
            capture_output=True,
            timeout=_TIME_LIMIT,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the run, which first finishes its step.
        )
    except subprocess.TimeoutExpired:
        return f"its trial did not end within {_TIME_LIMIT} s", True
    except OSError as error:
        return f"its trial could not start ({error})", False
    if (status := child.returncode) < 0:
        from_outside = -status in (signal.SIGINT, signal.SIGTERM, preemption_signal())
        return f"its trial was killed ({signal.strsignal(-status)})", not from_outside
    if status:
        said = child.stdout.decode(errors="replace").strip().splitlines()
        return said[-1] if said else f"its trial ended with status {status}", status != _NOT_TRIED
    return None, True


def main() -> None:
    faulthandler.dump_traceback_later(_TIME_LIMIT, exit=True)  # Its parent may be gone by then.
    sys.exit(_exit_status(*pickle.load(sys.stdin.buffer)))


def _exit_status(device: torch.device, case: Case) -> int:
    trial = None
    try:
        from speech.networks.kernels import gpu

        trial = Trial(device, case)  # It fails on a card that is full, or admits one process.
        if trial.agrees(gpu):
            return 0
        print("its results differ from the portable path's")
    except Exception as error:  # Compilers and drivers raise all kinds.
        print(f"its trial failed ({error!r:.300})")
        if trial is None or isinstance(error, OSError) or "out of memory" in str(error):
            return _NOT_TRIED
    return 1
