"""Python commands in forks of one process that has paid for the imports."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_IMPORTS = "speech.cli.hydra_app speech.config.resume speech.config.sweep speech.training.train"
_FORKS.set_forkserver_preload([*_IMPORTS.split(), "librosa.filters", "torch._dynamo"])


class Python:
    """As `python ARGUMENTS...`, for a script or for `-m MODULE`."""

    def __init__(self, *arguments, env=None):
        self.arguments, self._logs = [*map(str, arguments)], tempfile.TemporaryDirectory()
        own = self.arguments, dict(env or os.environ), Path.cwd(), Path(self._logs.name)
        for name in ("out", "err"):
            Path(self._logs.name, name).touch()
        self.process = _FORKS.Process(target=_run, args=own)
        self.process.start()

    def said(self, name):
        return Path(self._logs.name, name).read_text()

    def wait(self, kill=False):
        self.process.join(0 if kill else 240)
        self.process.kill()
        self.process.join()
        output = self.said("out"), self.said("err")
        self._logs.cleanup()
        return subprocess.CompletedProcess(self.arguments, self.process.exitcode, *output)


def warm_python(*arguments, env=None):
    return Python(*arguments, env=env).wait()


def _run(arguments, environment, folder, logs):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY), number)
    sys.path[:0] = [str(folder), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
