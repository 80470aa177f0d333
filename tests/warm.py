"""Run Python commands in forks of a server process that has already imported torch and speech.

A new interpreter spends several seconds on those imports. A fork starts at once, and is still a
process of its own that a test can kill.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT_SECONDS = 240
_FILE_DESCRIPTORS = {"stdout": 1, "stderr": 2}

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    [
        "speech.cli.train",
        "speech.config.resume",
        "speech.config.sweep",
        "speech.training.train",
        "librosa.filters",
        "torch._dynamo",
    ]
)


class Python:
    """A process that runs like `python ARGUMENTS...`, for a script or for `-m MODULE`."""

    def __init__(self, *arguments, env=None):
        self.arguments = [str(argument) for argument in arguments]
        self._output_dir = tempfile.TemporaryDirectory()
        output_folder = Path(self._output_dir.name)
        for stream in _FILE_DESCRIPTORS:
            (output_folder / stream).touch()
        environment = dict(env or os.environ)
        self.process = _FORK_SERVER.Process(
            target=_run_in_fork, args=(self.arguments, environment, Path.cwd(), output_folder)
        )
        self.process.start()

    def read_output(self, stream):
        """Return what the process has written to "stdout" or "stderr" so far."""
        return Path(self._output_dir.name, stream).read_text()

    def wait(self, kill=False):
        """Wait for the process, or kill it at once, and return what `subprocess.run` would."""
        self.process.join(0 if kill else TIMEOUT_SECONDS)
        self.process.kill()
        self.process.join()
        stdout = self.read_output("stdout")
        stderr = self.read_output("stderr")
        self._output_dir.cleanup()
        return subprocess.CompletedProcess(self.arguments, self.process.exitcode, stdout, stderr)


def warm_python(*arguments, env=None):
    """Run `python ARGUMENTS...` to its end, and return what `subprocess.run` would."""
    return Python(*arguments, env=env).wait()


def _run_in_fork(arguments, environment, working_dir, output_folder):
    """Give this fork the state that a new interpreter would have, and run the command."""
    os.chdir(working_dir)
    os.environ.clear()
    os.environ.update(environment)
    for stream, descriptor in _FILE_DESCRIPTORS.items():
        os.dup2(os.open(output_folder / stream, os.O_WRONLY), descriptor)
    python_path = [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path = [str(working_dir), *python_path, *sys.path]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
