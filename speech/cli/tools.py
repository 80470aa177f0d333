"""The commands `speech check`, `speech export`, `speech adapt` and `speech compare`.

Each function takes the options that arguments.py has parsed, and returns the exit status.
"""

import json
import logging
from argparse import Namespace
from typing import Any

import speech  # Its functions are imported on first use, so `check` and `compare` need no torch.
from speech.cli.process import sharing_the_cores
from speech.cli.tables import format_text_table
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import CorpusError, format_list
from speech.evaluation.boundaries import TOLERANCES_MS, compare_boundaries

_BYTES_PER_MEGABYTE = 1e6

logger = logging.getLogger(__name__)


def check(options: Namespace) -> int:
    """Print a corpus's contents and problems. Return 1 for errors, but 0 for only warnings."""
    settings = DataSettings(
        source=options.data,
        root=str(options.root),
        dictionary=options.dictionary,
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
            device=options.device,
            plugins=options.plugin,
        )
    print(f"Word edges in {len(adaptation.held_out)} utterances that were held out")
    print(f"  before: {adaptation.before or 'it could not spell the words of your dictionary'}")
    print(f"  after:  {adaptation.after}")
    if adaptation.gained:
        print(f"It then learnt from those too. Give {options.out} to speech align as its model.")
    else:
        print(f"It gained nothing. Go on with {options.checkpoint}, or correct more recordings.")
    return 0


def compare(options: Namespace) -> int:
    """Print the errors of the hypothesis's word and phone boundaries, against the reference."""
    comparison = compare_boundaries(options.reference, options.hypothesis)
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

    if options.json:
        print(json.dumps(comparison, ensure_ascii=False))
    else:
        print(f"Starts and ends in {comparison['files']:,} files\n")
        print(_format_boundary_table(measures_by_tier))
    return 0


def _format_boundary_table(measures_by_tier: dict[str, dict[str, Any]]) -> str:
    """Return a table of the boundary errors, with one row for each tier (words, phones)."""
    tolerance_headings = [f"within {tolerance} ms" for tolerance in TOLERANCES_MS]
    cells = [["", "paired", "mean error", *tolerance_headings]]
    for tier, measures in measures_by_tier.items():
        paired = f"{measures['paired']:,} of {measures['reference']:,}"
        mean_error = f"{measures['mean_error_ms']:.1f} ms"
        percentages = [f"{measures[f'within_{tolerance}ms']:.1f}%" for tolerance in TOLERANCES_MS]
        cells.append([tier, paired, mean_error, *percentages])
    return format_text_table(cells)
