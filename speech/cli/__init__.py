"""The commands. Each imports what it needs only when it runs, so `--help` is quick."""

import io
import sys
from collections.abc import Sequence

from speech.errors import SpeechError, naming_settings, translate_os_errors
from speech.logs import console_log

_HYDRA_SPELLINGS = {"folder": "hydra.run.dir"}
_OPTIONS = """encoder dictionary out data tier channel jobs phones device report stress syllables
level lookahead""".split()
_FLAGS = {name: f"--{name}" for name in _OPTIONS}
_FLAGS |= {"plugins": "--plugin", "skip_existing": "--skip-existing", "source": "--from"}
_FLAGS["words_from"] = "--words-from"


def main(argv: Sequence[str] | None = None) -> int:
    """Run `speech COMMAND ...`, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected output may default to ASCII.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    through_hydra = arguments[:1] in (["train"], ["evaluate"])
    spellings = _HYDRA_SPELLINGS if through_hydra else _FLAGS
    try:
        with naming_settings(spellings), console_log(), translate_os_errors():
            if through_hydra:
                from speech.cli.hydra_app import launch

                launch(arguments[0], arguments[1:])
                return 0
            from speech.cli.arguments import run_tool

            return run_tool(arguments, own_process=argv is None)
    except SpeechError as error:
        print(f"Error: {error}", file=sys.stderr)
    except BrokenPipeError:
        sys.stdout = None  # Python would fail again when it flushes at exit.
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 1
