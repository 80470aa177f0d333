"""The commands. Each imports what it needs only when it runs, so `--help` is quick."""

import io
import sys
from collections.abc import Sequence

from speech.cli.logs import console_log
from speech.errors import SpeechError


def main(argv: Sequence[str] | None = None) -> int:
    """Run `speech COMMAND ...`, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected output may default to ASCII.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with console_log():
            if arguments and arguments[0] in ("train", "evaluate"):
                from speech.cli.launch import launch

                launch(arguments[0], arguments[1:])
                return 0
            from speech.cli.tools import run_tool

            return run_tool(arguments)
    except SpeechError as error:
        print(f"Error: {error}", file=sys.stderr)
    except BrokenPipeError:
        sys.stdout = None  # Python would fail again when it flushes at exit.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = "Check the path, its rights and the free space."
        print(f"Error: {place}{error.strerror or error}. {advice}", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 1
