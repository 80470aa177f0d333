"""`speech transcribe`, `ppg`, `align`, `score` and `listen`."""

import logging
import os
import sys
from argparse import Namespace
from typing import Any

import numpy as np
from tqdm import tqdm

from speech.audio.recording import TWO_TALKERS_WARNING
from speech.cli.process import sharing_the_cores
from speech.errors import require
from speech.inference.batch.run import Batch
from speech.inference.recognizer import Recognizer
from speech.inference.writers import FORMATS
from speech.inference.writers.json_line import as_json_lines
from speech.logs import log_warnings

# A result stores the same warning for every caller. The terminal shows the command's own advice.
_TERMINAL_WARNINGS = {
    TWO_TALKERS_WARNING: (
        "its channels seem to hold different talkers, and they were mixed. "
        "Choose one with --channel 1."
    )
}

logger = logging.getLogger(__name__)


def load(options: Namespace) -> Recognizer:
    return Recognizer.load(
        options.checkpoint, options.device, plugins=options.plugin, encoder=options.encoder
    )


def transcribe(options: Namespace) -> int:
    batch = options.recognizer.transcribe_many(options.audio, **_chosen(options, "format"))
    require(
        options.out or len(batch) == 1 or options.format in ("text", "json", "ctm", "csv"),
        f"--format {options.format} is a file for each recording. Add --out DIR.",
    )
    return _run(batch, None if options.out else options.format)


def ppg(options: Namespace) -> int:
    chosen = _chosen(options, "temperature", "hop")
    return _run(options.recognizer.posteriorgram_many(options.audio, **chosen))


def align(options: Namespace) -> int:
    own = "format level source dictionary report stress syllables words_from".split()
    return _run(options.recognizer.align_many(options.audio, **_chosen(options, *own)))


def score(options: Namespace) -> int:
    chosen = _chosen(options, "format", "level", "dictionary", "report")
    return _run(options.recognizer.score_many(options.audio, **chosen))


@sharing_the_cores()
def listen(options: Namespace) -> int:
    require(
        not sys.stdin.isatty(), "Pipe samples into it, as from: arecord -t raw -f S16_LE -r 16000"
    )
    stream = options.recognizer.stream(options.rate, options.lookahead, phones=options.phones)
    content = b""
    try:
        while more := os.read(sys.stdin.fileno(), 1 << 16):  # It returns as soon as any have come.
            count = len(content := content + more) // 2
            print(
                as_json_lines(stream.feed(np.frombuffer(content, "<i2", count))), end="", flush=True
            )
            content = content[2 * count :]
    finally:
        print(as_json_lines(stream.finish()), end="", flush=True)
    return 0


def _chosen(options: Namespace, *own: str) -> dict[str, Any]:
    names = ("phones", "channel", "jobs", "out", "skip_existing", *own)
    return {name: getattr(options, name) for name in names} | {"cleaning": not options.no_cleaning}


@sharing_the_cores()
def _run(batch: Batch, printed_as: str | None = None) -> int:
    failed = printed = False
    for file in tqdm(batch, unit="file", disable=len(batch) < 2 or None, leave=False):
        warnings = [_TERMINAL_WARNINGS.get(warning, warning) for warning in file.warnings]
        log_warnings(file.audio, warnings)
        if file.error:
            logger.error("Error: %s: %s", file.audio, file.error)
            failed = True
        elif printed_as:
            text = FORMATS[printed_as][1](file.value)
            if printed_as == "text" and len(batch) > 1:
                channel = f", channel {file.channel}" if file.channel else ""
                text = f"# {file.audio}{channel}\n{text}"
            tqdm.write(text.partition("\n")[2] if printed_as == "csv" and printed else text, end="")
            printed = True
    return int(failed)
