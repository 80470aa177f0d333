"""The arguments of every command but `train` and `evaluate`, which are Hydra's."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from speech.audio import LOOKAHEAD, SAMPLE_RATE
from speech.cli.process import sparing_the_collector, start_numba_without_blas
from speech.files import expand_path
from speech.inference.writers import FORMATS
from speech.provenance import library_versions


def run_tool(arguments: Sequence[str], own_process: bool) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 2
    with sparing_the_collector() if own_process else nullcontext():
        module = import_module(f"speech.cli.{options.module}")
        if options.module == "inference":
            start_numba_without_blas()
            options.recognizer = module.load(options)
    return getattr(module, options.command)(options)


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"must be a number from 1 to 256, not {text}")
    return int(text)


def _channel(text: str) -> int | str:
    return "each" if text.lower() == "each" else _count(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "speech", description="Train, score and use phone recognisers."
    )
    parser.add_argument(
        "--version", action="version", version=f"speech {library_versions()['timit-speech']}"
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
            help="a Python file that defines the network or the head",
        )
        return command

    add("train", "launch", "train a recogniser, as in: speech train model=cbhg")
    add("evaluate", "launch", "score a checkpoint or a sweep, as in: speech evaluate RUN_DIR")

    check = add("check", "tools", "show what is in a corpus, and what is wrong with it")
    check.add_argument("root", type=expand_path, metavar="ROOT")
    check.add_argument(
        "--data",
        default="auto",
        metavar="FORMAT",
        help="folder, kaldi, librispeech or speechocean; default: by its files",
    )
    check.add_argument("--dictionary", metavar="FILE", help="pronunciations of its words")
    check.add_argument("--phones", metavar="FILE", help="a list of its phones")
    check.add_argument("--tier", metavar="NAME", help="the TextGrid tier with timed phones")

    report = add("report", "report", "compare runs, evaluations or a sweep")
    report.add_argument("folders", type=expand_path, nargs="+", metavar="DIR")
    report.add_argument("--format", choices=["text", "markdown", "csv"], default="text")

    compare = add("compare", "tools", "measure how far one set of boundaries is from another")
    for name in ("reference", "hypothesis"):
        compare.add_argument(
            name,
            type=expand_path,
            metavar=name.upper(),
            help="a TextGrid, .phn or .wrd file, or a folder of them",
        )
    compare.add_argument("--json", action="store_true", help="print one JSON object")

    def add_with_model(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = add(name, module, summary)
        command.add_argument(
            "checkpoint",
            type=expand_path,
            metavar="CHECKPOINT",
            help="english2, a checkpoint, a run folder or an exported file",
        )
        return command

    export = add_with_model("export", "tools", "write a model and its features as one ONNX file")
    export.add_argument("--out", type=expand_path, metavar="FILE.onnx", required=True)

    adapt = add_with_model("adapt", "tools", "learn your conventions from corrected TextGrids")
    adapt.add_argument(
        "corrections", type=expand_path, metavar="CORRECTED_DIR", help="recordings and TextGrids"
    )
    adapt.add_argument("--out", type=expand_path, metavar="RUN_DIR", required=True)
    adapt.add_argument("--dictionary", type=expand_path, metavar="FILE", help="as for align")
    adapt.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")

    def add_recognising(name: str, summary: str) -> argparse.ArgumentParser:
        command = add_with_model(name, "inference", summary)
        command.add_argument(
            "--phones",
            type=str.lower,
            choices=["61", "48", "39", "cmudict", "ipa"],
            help="default: the model's own",
        )
        command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
        command.add_argument("--encoder", metavar="PATH", help="where a pretrained encoder is now")
        return command

    def add_inference(name: str, summary: str) -> argparse.ArgumentParser:
        command = add_recognising(name, summary)
        command.add_argument(
            "audio", type=expand_path, nargs="+", metavar="AUDIO", help="files or folders"
        )
        command.add_argument(
            "--out",
            type=expand_path,
            metavar="DIR",
            required=name != "transcribe",
            help="write one file for each recording",
        )
        command.add_argument(
            "--channel", type=_channel, metavar="N|each", help="from 1; default: all, mixed"
        )
        command.add_argument(
            "--jobs", type=_count, default=1, metavar="N", help="work in this many processes"
        )
        command.add_argument(
            "--skip-existing", action="store_true", help="leave recordings that have a result"
        )
        command.add_argument(
            "--no-cleaning", action="store_true", help="leave clicks, hum and an offset in"
        )
        return command

    transcribe = add_inference("transcribe", "recognise phones, with times and confidences")
    formats = [name for name in FORMATS if name not in ("srt", "vtt")]
    transcribe.add_argument("--format", type=str.lower, choices=formats, default="text")

    ppg = add_inference("ppg", "write phonetic posteriorgrams as .npz")
    ppg.add_argument("--temperature", type=float, default=1.0, help="above 1 flattens them")
    ppg.add_argument("--hop", type=float, metavar="SECONDS", help="default: the model's own")

    def add_with_text(
        name: str, summary: str, formats: list[str], usual: str
    ) -> argparse.ArgumentParser:
        command = add_inference(name, summary)
        command.add_argument("--format", type=str.lower, choices=formats, default=usual)
        command.add_argument(
            "--level", choices=["phones", "words"], default="phones", help="of the rows of a table"
        )
        command.add_argument(
            "--dictionary",
            type=expand_path,
            metavar="FILE",
            help="in the model's phones; English adds to CMUdict",
        )
        command.add_argument(
            "--report", action="store_true", help="also write a page to see and hear each result"
        )
        return command

    summary = "align recordings to the transcripts beside them"
    align = add_with_text("align", summary, list(FORMATS), "textgrid")
    align.add_argument(
        "--from",
        dest="source",
        choices=["words", "phones"],
        default="words",
        help="words in a .txt, .lab, .TextGrid or subtitles, or phones in a .phn or .lab",
    )
    align.add_argument("--stress", action="store_true", help="write it on each vowel, as in AH0")
    align.add_argument("--syllables", action="store_true", help="add a tier of them")
    align.add_argument(
        "--words-from",
        metavar="NAME_OR_FOLDER",
        help="a Whisper model such as openai/whisper-base, for recordings without a transcript",
    )

    summary = "score the pronunciation of the prompts beside the recordings"
    add_with_text("score", summary, ["json", "csv", "textgrid"], "json")

    listen = add_recognising("listen", "recognise live speech, with a line of JSON for each phone")
    listen.add_argument("input", choices=["-"], help="16-bit mono samples on standard input")
    listen.add_argument("--rate", type=float, default=SAMPLE_RATE, metavar="HZ")
    listen.add_argument(
        "--lookahead",
        type=float,
        default=LOOKAHEAD,
        metavar="SECONDS",
        help="more is surer, and later",
    )
    return parser
