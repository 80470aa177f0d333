"""Run a command so that a user's mistake ends in a short message, and not in a traceback."""

import io
import signal
import sys
from collections.abc import Callable, Mapping

from speech.errors import SpeechError, naming_settings, translate_os_errors
from speech.logs import console_log

# By the shell's convention, a process stopped by signal N exits with status 128 + N.
SIGNAL_STATUS_BASE = 128


def run_command(command: Callable[[], int | None], setting_names: Mapping[str, str]) -> int:
    """Call `command`, print its log messages to standard error, and return the exit status.

    `command` returns its status, or None for success. A SpeechError is printed and gives status 1.
    Any other exception is a bug, and keeps its traceback. `setting_names` maps a Python argument to
    what the user types, as in `{"plugins": "--plugin"}`, so that error messages can show that.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected output may default to ASCII.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with naming_settings(setting_names), console_log(), translate_os_errors():
            return command() or 0
    except SpeechError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The next program in a pipe, such as `head`, has stopped reading.
        sys.stdout = None  # Otherwise Python would fail again when it flushes at exit.
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return SIGNAL_STATUS_BASE + signal.SIGINT
