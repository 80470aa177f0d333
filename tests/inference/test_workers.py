"""A batch in several processes: how they start, and what is left if they are stopped."""

import contextlib
import os
import shutil
import signal
import string
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import python
from transcribed_folder import RECORDING_COUNT, write_transcribed_folder

from speech import Recognizer, SpeechError, export
from speech.files import short_digest

pytestmark = pytest.mark.slow


@pytest.fixture
def dictionary(test_split):
    """Write the folder `in`, with four transcribed recordings, and return their dictionary."""
    return write_transcribed_folder(test_split)


def test_workers_import_plugins_and_nothing_else_from_the_current_folder(
    trained_run, dictionary, tmp_path
):
    for module in ("signal", "random", "json", "multiprocessing", "loky"):
        Path(f"{module}.py").write_text("open('imported', 'w').close()")
    Path("plugin.py").write_text(
        "import os\n"
        "with open('plugin.log', 'a') as log:\n"
        "    print(os.environ['OMP_NUM_THREADS'], file=log)\n"
    )
    # Like the installed `speech`, this script is outside the current folder.
    script = tmp_path / "command.py"
    script.write_text("from speech.cli import main\nraise SystemExit(main())\n")

    options = ["--jobs", 2, "--plugin", "plugin.py", "--out", "out"]
    # The leading zero tells the main process's value from the one that is set for a worker.
    environment = {**os.environ, "OMP_NUM_THREADS": "01"}
    process = python(script, "transcribe", trained_run, "in", *options, env=environment)
    assert not Path("imported").exists()
    assert process.returncode == 0, process.stderr
    assert len(list(Path("out").glob("*.txt"))) == RECORDING_COUNT
    main_threads, *worker_threads = Path("plugin.log").read_text().split()
    assert worker_threads
    assert main_threads not in worker_threads


def test_a_worker_without_memory_for_the_model_ends_the_batch_with_advice(trained_run, dictionary):
    Path("plugin.py").write_text(
        f"import os\nif os.getpid() != {os.getpid()}:\n    raise MemoryError\n"
    )
    recognizer = Recognizer.load(trained_run, "cpu", plugins=["plugin.py"])
    environment_before = dict(os.environ)
    with pytest.raises(SpeechError, match=r"`jobs` loads a copy of the model.* ran out of memory"):
        list(recognizer.transcribe_many("in", jobs=2))
    assert dict(os.environ) == environment_before


def read_all_files(folder):
    """Return the content of each file at any depth in a folder, by its path within that."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def count_results():
    return len(list(Path("out").glob("*.TextGrid")))


def has_running_process(session_id):
    """Return whether any process of a Linux session is still alive."""
    for stat_file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # The process has just ended.
            fields_after_name = stat_file.read_text().rpartition(")")[2].split()
            state, _, _, session = fields_after_name[:4]
            if int(session) == session_id and state != "Z":
                return True
    return False


def stop_after_three_results(arguments, stop_signal):
    """Start a command, send it a signal once it is at work, and check that its workers end too."""
    wanted_count = count_results() + 3
    process = subprocess.Popen(
        [sys.executable, "-m", "speech", *arguments],
        start_new_session=True,
        env={**os.environ, "TMPDIR": "tmp"},
        # Tests that run in the background inherit a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while count_results() < wanted_count and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(stop_signal)
    assert count_results() >= wanted_count
    assert process.wait(60) != 0
    deadline = time.monotonic() + 60
    while has_running_process(process.pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs Linux")
def test_a_batch_that_is_killed_and_continued_ends_like_an_unbroken_one(
    speech, trained_run, dictionary
):
    export(trained_run, "a.onnx")  # Its workers start quickly.
    for number in range(RECORDING_COUNT, 80):
        original = Path(f"in/{number % RECORDING_COUNT}.wav")
        oov_word = f"zz{string.ascii_lowercase[number % 26]}x"
        shutil.copy(original, f"in/{number}.wav")
        text = original.with_suffix(".txt").read_text()
        Path(f"in/{number}.txt").write_text(f"{text} {oov_word}")
    command = ["align", "a.onnx", "in", "--dictionary", str(dictionary), "--out", "out"]
    speech(*command)
    Path("out").rename("unbroken")

    Path("tmp").mkdir()
    for stop_signal in (signal.SIGKILL, signal.SIGINT):
        stop_after_three_results([*command, "--skip-existing", "--jobs=2"], stop_signal)
    # What a kill in the middle of writing a result leaves.
    Path("out", f".{short_digest('79.TextGrid')}.0.partial").touch()
    speech(*command, "--skip-existing")
    assert read_all_files("out") == read_all_files("unbroken")
    assert not read_all_files("tmp")
