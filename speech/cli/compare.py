"""`speech compare`: boundary errors between two folders of labels."""

import json
import logging
from argparse import Namespace

from speech.cli.tables import text_table
from speech.errors import CorpusError
from speech.evaluation.boundaries import TOLERANCES_MS, compare_boundaries

logger = logging.getLogger(__name__)


def compare(options: Namespace) -> int:
    found = compare_boundaries(options.reference, options.hypothesis)
    for side in ("reference", "hypothesis"):
        if names := found[f"only_in_{side}"]:
            listing = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            logger.warning("%d files are only in the %s: %s", len(names), side, listing)
    kinds = [kind for kind in ("words", "phones") if found[kind] and found[kind]["paired"]]
    if not kinds:
        raise CorpusError(
            f"{options.reference} and {options.hypothesis} have no words or phones in common. "
            "Name the tiers words and phones, and use the same labels in both."
        )
    rows = [["", "paired", "mean error", *(f"within {ms} ms" for ms in TOLERANCES_MS)]]
    for kind in kinds:
        own = found[kind]
        shares = (f"{own[f'within_{ms}ms']:.1f}%" for ms in TOLERANCES_MS)
        paired = f"{own['paired']:,} of {own['reference']:,}"
        rows.append([kind, paired, f"{own['mean_error_ms']:.1f} ms", *shares])
    table = f"Starts and ends in {found['files']:,} files\n\n{text_table(rows)}"
    print(json.dumps(found, ensure_ascii=False) if options.json else table)
    return 0
