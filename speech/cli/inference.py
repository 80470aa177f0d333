"""The commands `speech transcribe`, `ppg`, `align`, `score` and `listen`.

arguments.py parses their options, stores the result of `load_recognizer` as `options.recognizer`,
and then calls the function with the command's name. That function returns the exit status.
"""

import io
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, cast

from tqdm import tqdm

from speech.audio import SAMPLE_RATE
from speech.audio.pipe import PipedAudio
from speech.cli.process import sharing_the_cores
from speech.errors import require
from speech.inference.batch.process import FileResult
from speech.inference.batch.run import Batch
from speech.inference.recognizer import Recognizer
from speech.inference.results import Segment
from speech.inference.writers import FORMATS
from speech.inference.writers.json_lines import format_phone_json_lines
from speech.logs import log_warnings

logger = logging.getLogger(__name__)


def load_recognizer(options: Namespace) -> Recognizer:
    """Load the model that the command names."""
    return Recognizer.load(
        options.checkpoint, options.device, plugins=options.plugin, encoder=options.encoder
    )


# ---- The commands for files ----


def transcribe(options: Namespace) -> int:
    """Recognise the phones of each recording. Print them, unless they are saved."""
    batch = options.recognizer.transcribe_many(
        options.audio, format=options.format, table=options.table, **_get_shared_options(options)
    )
    if options.out or options.table:
        return _run_batch(batch)
    require(
        len(batch) == 1 or FORMATS[options.format].can_concatenate,
        f"--format {options.format} is a file for each recording. Add --out DIR.",
    )
    return _run_batch(batch, printed_format=options.format)


def ppg(options: Namespace) -> int:
    """Save the phonetic posteriorgram (PPG) of each recording."""
    batch = options.recognizer.posteriorgram_many(
        options.audio,
        temperature=options.temperature,
        hop=options.hop,
        **_get_shared_options(options),
    )
    return _run_batch(batch)


def align(options: Namespace) -> int:
    """Align each recording to the transcript beside it, and save the result."""
    batch = options.recognizer.align_many(
        options.audio,
        source=options.source,
        dictionary=options.dictionary,
        language=options.language,
        phone_map=options.phone_map,
        stress=options.stress,
        syllables=options.syllables,
        words_from=options.words_from,
        format=options.format,
        level=options.level,
        report=options.report,
        tiers=options.tier,
        table=options.table,
        **_get_shared_options(options),
    )
    return _run_batch(batch)


def score(options: Namespace) -> int:
    """Score each recording against the prompt beside it, and save the result."""
    batch = options.recognizer.score_many(
        options.audio,
        dictionary=options.dictionary,
        language=options.language,
        format=options.format,
        level=options.level,
        report=options.report,
        tiers=options.tier,
        table=options.table,
        **_get_shared_options(options),
    )
    return _run_batch(batch)


def _get_shared_options(options: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that all of Recognizer's methods for many files take."""
    return {
        "phones": options.phones,
        "channel": options.channel,
        "track": options.track,
        "cleaning": not options.no_cleaning,
        "jobs": options.jobs,
        "out": options.out,
        "skip_existing": options.skip_existing,
    }


@sharing_the_cores()
def _run_batch(batch: Batch, printed_format: str | None = None) -> int:
    """Do a batch's work, and log each file's notes, warnings and error. Return 1 if any failed.

    With `printed_format`, also print each result in the format of that name.
    """
    has_several_files = len(batch) > 1
    has_failed = False
    has_printed = False
    # One file gets no progress bar. With `disable=None`, tqdm shows it only on a terminal.
    progress = tqdm(batch, unit="file", disable=None if has_several_files else True, leave=False)
    for result in progress:
        for note in result.notes:
            logger.info("%s: %s", result.audio, note)
        log_warnings(result.audio, result.warnings)
        if result.error:
            logger.error("Error: %s: %s", result.audio, result.error)
            has_failed = True
        elif printed_format:
            text = FORMATS[printed_format].render(result.value)
            if printed_format == "text" and has_several_files:
                text = _format_title(result) + text
            elif printed_format == "csv" and has_printed:
                text = text.partition("\n")[2]  # Only the first table keeps its heading.
            tqdm.write(text, end="")
            has_printed = True
    return 1 if has_failed else 0


def _format_title(result: FileResult) -> str:
    """Return a comment line that names the recording, which the rows of plain text do not."""
    channel = f", channel {result.channel}" if result.channel else ""
    return f"# {result.audio}{channel}\n"


# ---- Live speech ----


@sharing_the_cores()
def listen(options: Namespace) -> int:
    """Recognise the audio on standard input, and print each phone as soon as it is final."""
    is_closed = sys.stdin is None
    require(
        not is_closed and not sys.stdin.isatty(),
        "Pipe samples into it, as from: arecord -t raw -f S16_LE -r 16000",
    )
    audio = PipedAudio(cast(io.BufferedIOBase, sys.stdin.buffer))
    sample_rate = _choose_sample_rate(audio.rate, options.rate)
    stream = options.recognizer.stream(sample_rate, options.lookahead, phones=options.phones)
    try:
        for samples in audio.read_blocks():
            _print_phones(stream.feed(samples))
    finally:  # The last phones are also printed after Ctrl-C.
        _print_phones(stream.finish())
    return 0


def _choose_sample_rate(header_rate: int | None, option_rate: float | None) -> float:
    """Return the rate from the WAV header, or else from `--rate`. Warn if they disagree."""
    if header_rate is None:
        return SAMPLE_RATE if option_rate is None else option_rate
    if option_rate not in (None, header_rate):
        logger.warning(
            "--rate %g is ignored, because the WAV header says %d Hz.", option_rate, header_rate
        )
    return header_rate


def _print_phones(phones: Sequence[Segment]) -> None:
    print(format_phone_json_lines(phones), end="", flush=True)
