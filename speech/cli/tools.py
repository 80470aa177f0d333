"""The arguments of every command but `train` and `evaluate`, which are Hydra's."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path


def run_tool(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 2
    return getattr(import_module(f"speech.cli.{options.module}"), options.command)(options)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "speech", description="Train, score and use phone recognisers."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module)
        command.add_argument(
            "--plugin",
            action="append",
            default=[],
            metavar="FILE",
            help="a Python file that defines the network",
        )
        return command

    add("train", "launch", "train a recogniser, as in: speech train model=cbhg")
    add("evaluate", "launch", "score a checkpoint, as in: speech evaluate checkpoint=RUN_DIR")

    check = add("check", "check", "show what is in a corpus, and what is wrong with it")
    check.add_argument("root", type=_path, metavar="ROOT")
    return parser
