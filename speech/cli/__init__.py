"""The `speech` command. Each subcommand parses its arguments, calls one function and prints.

    train.py, evaluate.py   `speech train` and `speech evaluate`, for one run or for a sweep
    hydra_app.py            lets Hydra parse the arguments of those two, and run their jobs
    arguments.py            the arguments of the other subcommands, which argparse parses
    inference.py            transcribe, ppg, align, score and listen
    tools.py                check, compare, adapt and export
    report.py, tables.py    report, and the layout of printed tables
    process.py              the exit status, and the tuning of the allocator and the threads

A subcommand imports what it needs only when it runs, so that `--help` does not wait for torch.
"""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run `speech COMMAND ...`, and return its exit status. `argv` defaults to `sys.argv[1:]`."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = arguments[0] if arguments else None
    if command == "train":
        from speech.cli.train import main as run_train

        return run_train(arguments[1:])
    if command == "evaluate":
        from speech.cli.evaluate import main as run_evaluate

        return run_evaluate(arguments[1:])

    from speech.cli.arguments import main as run_other_command

    return run_other_command(arguments, owns_process=argv is None)
