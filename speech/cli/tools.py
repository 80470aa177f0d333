"""The commands `speech check`, `speech export`, `speech adapt` and `speech compare`.

Each function takes the options that arguments.py has parsed, and returns the exit status.
"""

import json
import logging
import math
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import speech  # Its functions are imported on first use, so `check` and `compare` need no torch.
from speech.cli.process import sharing_the_cores
from speech.cli.tables import format_text_table
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import CorpusError, format_list
from speech.evaluation.boundaries import TOLERANCES_MS, compare_boundaries

if TYPE_CHECKING:
    from speech.training.adaptation.verdict import Gain

_BYTES_PER_MEGABYTE = 1e6
_MEASURE_HEADINGS = ["paired", "mean error", *(f"within {limit} ms" for limit in TOLERANCES_MS)]

logger = logging.getLogger(__name__)


def check(options: Namespace) -> int:
    """Print a corpus's contents and problems. Return 1 for errors, but 0 for only warnings."""
    settings = DataSettings(
        source=options.data,
        root=str(options.root),
        dictionary=options.dictionary,
        language=options.language,
        phones=options.phones,
        tier=options.tier,
    )
    corpus = read_corpus(locate_corpus(settings), settings)
    print(corpus.summary())
    if corpus.problems:
        print(corpus.damage_report())
        return 1
    if corpus.findings.warnings:
        print("It can be used, but see the warnings.")
    else:
        print("No damage found.")
    return 0


def export(options: Namespace) -> int:
    """Write a model as an ONNX file, and print how closely that file reproduces it."""
    largest_difference = speech.export(options.checkpoint, options.out, plugins=options.plugin)
    megabytes = options.out.stat().st_size / _BYTES_PER_MEGABYTE
    print(
        f"Wrote {options.out} ({megabytes:.1f} MB). "
        f"In ONNX Runtime, its posteriors are within {largest_difference:.0e} of the checkpoint's."
    )
    return 0


def adapt(options: Namespace) -> int:
    """Adapt a model to corrected TextGrids, and print its boundary errors before and after."""
    with sharing_the_cores():
        adaptation = speech.adapt(
            options.checkpoint,
            options.corrections,
            options.out,
            dictionary=options.dictionary,
            language=options.language,
            device=options.device,
            plugins=options.plugin,
        )
    print(f"Word boundaries in {len(adaptation.held_out)} utterances, by cross-validation")
    print(f"  before: {adaptation.before or 'not measured'}")
    print(f"  after:  {adaptation.after}")
    if adaptation.phones_after:
        print("Phone boundaries")
        if adaptation.phones_before:
            print(f"  before: {adaptation.phones_before}")
        print(f"  after:  {adaptation.phones_after}")
    if adaptation.gain:
        print(_describe_gain(adaptation.gain))
    if adaptation.left_out:
        names = [str(audio) for audio in sorted(adaptation.left_out)]
        print(f"Left out, as their TextGrids do not fit them: {format_list(names)}")

    if adaptation.gain is None:
        print(
            f"{options.checkpoint} lacks phones of your dictionary, so it cannot be compared. "
            f"Give {options.out} to speech align as its model."
        )
    elif adaptation.verdict == "better":
        print(f"The adapted model is better. Give {options.out} to speech align as its model.")
    elif adaptation.verdict == "worse":
        print(f"The adapted model is worse. Go on with {options.checkpoint}.")
    else:
        print(
            f"There are too few files to tell whether {options.out} is better than "
            f"{options.checkpoint}. Correct more recordings, and adapt again."
        )
    return 0


def _describe_gain(gain: "Gain") -> str:
    """Return a line with the gain, and with its confidence interval if it has one."""
    description = f"Change in a file's boundaries within 20 ms: {gain.estimate:+.1f} points"
    if math.isinf(gain.low):
        return description
    return f"{description} (95% interval {gain.low:+.1f} to {gain.high:+.1f})"


def compare(options: Namespace) -> int:
    """Print the errors of the hypothesis's word and phone boundaries, against the reference."""
    comparison = compare_boundaries(options.reference, options.hypothesis, options.by)
    for side in ("reference", "hypothesis"):
        unpaired_files = comparison[f"only_in_{side}"]
        if unpaired_files:
            listing = format_list(unpaired_files)
            logger.warning("%d files are only in the %s: %s", len(unpaired_files), side, listing)

    measures_by_tier = {}
    for tier in ("words", "phones"):
        if comparison[tier] and comparison[tier]["paired"]:
            measures_by_tier[tier] = comparison[tier]
    if not measures_by_tier:
        raise CorpusError(
            f"{options.reference} and {options.hypothesis} have no words or phones in common. "
            "Name the tiers words and phones, and use the same labels in both."
        )

    if options.by == "phone" and "phones" not in measures_by_tier:
        raise CorpusError(
            f"{options.reference} and {options.hypothesis} have no phones in common. "
            "Give both a tier named phones, or leave out --by phone."
        )

    if options.json:
        print(json.dumps(comparison, ensure_ascii=False))
        return 0

    print(f"Starts and ends in {comparison['files']:,} files\n")
    tier_rows = [[tier, *_format_measures(measures)] for tier, measures in measures_by_tier.items()]
    print(format_text_table([["", *_MEASURE_HEADINGS], *tier_rows]))
    if options.by == "phone":
        print("\n" + _format_phone_table(comparison["by_phone"]))
    if options.by == "file":
        print("\n" + _format_file_table(comparison["by_file"]))
    return 0


def _format_phone_table(measures_by_phone: dict[str, dict[str, Any]]) -> str:
    """Return a table of the boundary errors, with a row for each phone."""
    rows = [[phone, *_format_measures(measures)] for phone, measures in measures_by_phone.items()]
    return format_text_table([["phone", *_MEASURE_HEADINGS], *rows])


def _format_file_table(tiers_by_file: dict[str, dict[str, Any]]) -> str:
    """Return a table of the boundary errors, with a row for each tier of each file."""
    rows = [
        [name, tier, *_format_measures(measures)]
        for name, measures_by_tier in tiers_by_file.items()
        for tier, measures in measures_by_tier.items()
        if measures
    ]
    return format_text_table([["file", "tier", *_MEASURE_HEADINGS], *rows])


def _format_measures(measures: dict[str, Any]) -> list[str]:
    """Return the cells under `_MEASURE_HEADINGS`. Without any pair, the errors' cells are empty."""
    paired = f"{measures['paired']:,} of {measures['reference']:,}"
    if not measures["paired"]:
        return [paired] + [""] * (len(_MEASURE_HEADINGS) - 1)
    mean_error = f"{measures['mean_error_ms']:.1f} ms"
    percentages = [f"{measures[f'within_{tolerance}ms']:.1f}%" for tolerance in TOLERANCES_MS]
    return [paired, mean_error, *percentages]
