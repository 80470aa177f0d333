"""Parse and run the `speech` commands, except `train` and `evaluate`, which Hydra parses.

Each command is run by a function with the command's name, in a module of this package. For example,
`speech check` calls `speech.cli.tools.check`. Only that one module is imported.
"""

from argparse import ArgumentParser, ArgumentTypeError, _SubParsersAction
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import TypeAlias

from speech.audio import DEFAULT_LOOKAHEAD_SECONDS, SAMPLE_RATE
from speech.cli.process import pausing_garbage_collection, run_command, start_numba_without_blas
from speech.files import expand_path
from speech.inference.writers import FORMATS
from speech.provenance import library_versions

Subcommands: TypeAlias = "_SubParsersAction[ArgumentParser]"

# Error messages show these flags in place of the Python arguments (see `speech.errors.setting`).
_FLAG_NAMES = {
    "channel": "--channel",
    "data": "--data",
    "device": "--device",
    "dictionary": "--dictionary",
    "encoder": "--encoder",
    "jobs": "--jobs",
    "language": "--language",
    "level": "--level",
    "lookahead": "--lookahead",
    "out": "--out",
    "phone_map": "--phone-map",
    "phones": "--phones",
    "plugins": "--plugin",
    "report": "--report",
    "skip_existing": "--skip-existing",
    "source": "--from",
    "stress": "--stress",
    "syllables": "--syllables",
    "table": "--table",
    "tier": "--tier",
    "tiers": "--tier",
    "track": "--track",
    "words_from": "--words-from",
}
_MAX_COUNT = 256  # The largest value of --jobs, --channel and --track.
_USAGE_ERROR_STATUS = 2  # The exit status that argparse uses for wrong arguments.


def main(arguments: Sequence[str], owns_process: bool) -> int:
    """Run the command that `arguments` begin with, and return its exit status.

    `owns_process` is True if the process ends with this command. Only then is the garbage
    collector changed, because that change affects the whole process.
    """
    return run_command(lambda: _parse_and_run(arguments, owns_process), _FLAG_NAMES)


def _parse_and_run(arguments: Sequence[str], owns_process: bool) -> int:
    """Parse the arguments, load the recogniser if the command needs one, and run the command."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return _USAGE_ERROR_STATUS
    # Importing and loading make many objects and almost no garbage, so collecting only costs time.
    with pausing_garbage_collection() if owns_process else nullcontext():
        module = import_module(f"speech.cli.{options.module}")
        if options.module == "inference":
            start_numba_without_blas()  # It shortens the start-up.
            options.recognizer = module.load_recognizer(options)
    command_function = getattr(module, options.command)
    return command_function(options)


def _build_parser() -> ArgumentParser:
    """Return the parser of all the commands, in the order in which `speech --help` lists them."""
    parser = ArgumentParser("speech", description="Train, score and use phone recognisers.")
    version = library_versions()["timit-speech"]
    parser.add_argument("--version", action="version", version=f"speech {version}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    _add_hydra_commands(commands)
    _add_check_command(commands)
    _add_report_command(commands)
    _add_compare_command(commands)
    _add_export_command(commands)
    _add_adapt_command(commands)
    _add_transcribe_command(commands)
    _add_ppg_command(commands)
    _add_align_command(commands)
    _add_score_command(commands)
    _add_listen_command(commands)
    return parser


# ---- The commands for corpora, runs and models ----


def _add_hydra_commands(commands: Subcommands) -> None:
    """List `train` and `evaluate` in the help. `speech.cli.main` runs them without this parser."""
    commands.add_parser("train", help="train a recogniser, as in: speech train model=cbhg")
    commands.add_parser(
        "evaluate", help="score a checkpoint or a sweep, as in: speech evaluate RUN_DIR"
    )


def _add_check_command(commands: Subcommands) -> None:
    summary = "show what is in a corpus, and what is wrong with it"
    parser = _add_command(commands, "check", summary, module="tools")
    parser.add_argument("root", type=expand_path, metavar="ROOT")
    parser.add_argument(
        "--data",
        default="auto",
        metavar="FORMAT",
        help="folder, kaldi, librispeech or speechocean; default: by its files",
    )
    parser.add_argument("--dictionary", metavar="FILE", help="pronunciations of its words")
    _add_language_argument(parser)
    parser.add_argument("--phones", metavar="FILE", help="a list of its phones")
    parser.add_argument("--tier", metavar="NAME", help="the TextGrid tier with timed phones")


def _add_report_command(commands: Subcommands) -> None:
    summary = "compare runs, evaluations or a sweep"
    parser = _add_command(commands, "report", summary, module="report")
    parser.add_argument("folders", type=expand_path, nargs="+", metavar="DIR")
    parser.add_argument("--format", choices=["text", "markdown", "csv"], default="text")


def _add_compare_command(commands: Subcommands) -> None:
    summary = "measure how far one set of boundaries is from another"
    parser = _add_command(commands, "compare", summary, module="tools")
    for side in ("reference", "hypothesis"):
        parser.add_argument(
            side,
            type=expand_path,
            metavar=side.upper(),
            help="a TextGrid, .phn or .wrd file, or a folder of them",
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--by", choices=["phone", "file"], help="also show the errors of each phone or file"
    )


def _add_export_command(commands: Subcommands) -> None:
    summary = "write a model and its features as one ONNX file"
    parser = _add_command(commands, "export", summary, module="tools")
    _add_checkpoint_argument(parser, accepts_exported=False)
    parser.add_argument("--out", type=expand_path, metavar="FILE.onnx", required=True)


def _add_adapt_command(commands: Subcommands) -> None:
    summary = "learn your conventions from corrected TextGrids"
    parser = _add_command(commands, "adapt", summary, module="tools")
    _add_checkpoint_argument(parser, accepts_exported=False)
    parser.add_argument(
        "corrections", type=expand_path, metavar="CORRECTED_DIR", help="recordings and TextGrids"
    )
    parser.add_argument("--out", type=expand_path, metavar="RUN_DIR", required=True)
    parser.add_argument("--dictionary", type=expand_path, metavar="FILE", help="as for align")
    _add_language_argument(parser)
    _add_device_argument(parser)


# ---- The commands that apply a model to speech ----


def _add_transcribe_command(commands: Subcommands) -> None:
    summary = "recognise phones, with times and confidences"
    parser = _add_inference_command(commands, "transcribe", summary)
    _add_recording_arguments(parser, requires_out=False)
    formats = [name for name in FORMATS if not FORMATS[name].needs_words]
    parser.add_argument("--format", type=str.lower, choices=formats, default="text")
    _add_table_argument(parser)


def _add_ppg_command(commands: Subcommands) -> None:
    parser = _add_inference_command(commands, "ppg", "write phonetic posteriorgrams as .npz")
    _add_recording_arguments(parser, requires_out=True)
    parser.add_argument(
        "--temperature", type=float, default=1.0, help="above 1 flattens the posteriors"
    )
    parser.add_argument(
        "--hop", type=float, metavar="SECONDS", help="between frames; default: the model's own"
    )


def _add_align_command(commands: Subcommands) -> None:
    summary = "align recordings to the transcripts beside them"
    parser = _add_inference_command(commands, "align", summary)
    _add_recording_arguments(parser, requires_out=True)
    parser.add_argument("--format", type=str.lower, choices=list(FORMATS), default="textgrid")
    _add_transcript_arguments(parser)
    parser.add_argument(
        "--from",
        dest="source",
        choices=["words", "phones"],
        default="words",
        help="words in a .txt, .lab, .TextGrid or subtitles, or phones in a .phn or .lab",
    )
    _add_language_argument(parser)
    parser.add_argument(
        "--phone-map",
        type=expand_path,
        metavar="FILE",
        help="for another language, lines of your phone and then the model's phones",
    )
    parser.add_argument(
        "--stress", action="store_true", help="mark stress on each vowel, as in AH0"
    )
    parser.add_argument("--syllables", action="store_true", help="add a syllable tier")
    parser.add_argument(
        "--words-from",
        metavar="NAME_OR_FOLDER",
        help="a Whisper model such as openai/whisper-base, for recordings without a transcript",
    )


def _add_score_command(commands: Subcommands) -> None:
    summary = "score the pronunciation of the prompts beside the recordings"
    parser = _add_inference_command(commands, "score", summary)
    _add_recording_arguments(parser, requires_out=True)
    formats = [name for name in FORMATS if FORMATS[name].holds_scores]
    parser.add_argument("--format", type=str.lower, choices=formats, default="json")
    _add_transcript_arguments(parser)
    parser.add_argument("--language", metavar="CODE", help="only English, en, can be scored")


def _add_listen_command(commands: Subcommands) -> None:
    summary = "recognise live speech, with a line of JSON for each phone"
    parser = _add_inference_command(commands, "listen", summary)
    parser.add_argument("input", choices=["-"], help="WAV or 16-bit mono samples on standard input")
    parser.add_argument(
        "--rate",
        type=float,
        metavar="HZ",
        help=f"the rate of samples without a WAV header; default: {SAMPLE_RATE}",
    )
    parser.add_argument(
        "--lookahead",
        type=float,
        default=DEFAULT_LOOKAHEAD_SECONDS,
        metavar="SECONDS",
        help="audio to wait for after a phone; more is more accurate, but adds delay",
    )


# ---- The arguments that several commands share ----


def _add_command(commands: Subcommands, name: str, summary: str, module: str) -> ArgumentParser:
    """Add a command that the function `name` in speech/cli/MODULE.py runs. Return its parser."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(module=module)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file that defines the network or the head",
    )
    return parser


def _add_inference_command(commands: Subcommands, name: str, summary: str) -> ArgumentParser:
    """Add a command that loads a Recognizer. Return its parser."""
    parser = _add_command(commands, name, summary, module="inference")
    _add_checkpoint_argument(parser, accepts_exported=True)
    parser.add_argument(
        "--phones",
        type=str.lower,
        choices=["61", "48", "39", "cmudict", "ipa"],
        help="the phone set to write; default: the model's own",
    )
    _add_device_argument(parser)
    parser.add_argument("--encoder", metavar="PATH", help="where a pretrained encoder is now")
    return parser


def _add_checkpoint_argument(parser: ArgumentParser, accepts_exported: bool) -> None:
    kinds = "english2, english-large, a checkpoint or a run folder"
    if accepts_exported:
        kinds += ", or an exported file"
    parser.add_argument("checkpoint", type=expand_path, metavar="CHECKPOINT", help=kinds)


def _add_language_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--language",
        metavar="CODE|ipa",
        help="the language of the words, such as cs or ces, or ipa if they are written in IPA",
    )


def _add_device_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def _add_recording_arguments(parser: ArgumentParser, requires_out: bool) -> None:
    """Add the arguments of a command that works through audio files."""
    parser.add_argument(
        "audio", type=expand_path, nargs="+", metavar="AUDIO", help="files or folders"
    )
    parser.add_argument(
        "--out",
        type=expand_path,
        metavar="DIR",
        required=requires_out,
        help="write one file for each recording",
    )
    parser.add_argument(
        "--channel",
        type=_parse_channel,
        metavar="N|each",
        help="counted from 1; default: all channels, mixed",
    )
    parser.add_argument(
        "--track",
        type=_parse_count,
        metavar="N",
        help="the audio track of a video, counted from 1; default: its default track",
    )
    parser.add_argument(
        "--jobs", type=_parse_count, default=1, metavar="N", help="work in this many processes"
    )
    parser.add_argument(
        "--skip-existing", action="store_true", help="skip recordings whose result is up to date"
    )
    parser.add_argument(
        "--no-cleaning", action="store_true", help="do not remove clicks, hum or DC offset"
    )


def _add_transcript_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of a command that reads a text beside each recording."""
    parser.add_argument(
        "--level",
        choices=["phones", "words"],
        default="phones",
        help="one table row per phone or per word",
    )
    parser.add_argument(
        "--dictionary",
        type=expand_path,
        metavar="FILE",
        help="pronunciations, which come before those of CMUdict or of the language's rules",
    )
    parser.add_argument(
        "--report", action="store_true", help="also write a page to see and hear each result"
    )
    parser.add_argument(
        "--tier",
        action="append",
        default=[],
        metavar="NAME",
        help="a TextGrid tier that holds the transcript; repeat it for several speakers",
    )
    _add_table_argument(parser)


def _add_table_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--table", type=expand_path, metavar="FILE.csv", help="write all results as one table"
    )


def _parse_count(text: str) -> int:
    """Return `text` as a whole number from 1 to `_MAX_COUNT`."""
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_COUNT:
        raise ArgumentTypeError(f"must be a number from 1 to {_MAX_COUNT}, not {text}")
    return int(text)


def _parse_channel(text: str) -> int | str:
    """Return a channel number, counted from 1, or "each" to process every channel separately."""
    return "each" if text.lower() == "each" else _parse_count(text)
