"""`speech check`, `speech compare`, `speech adapt` and `speech export`."""

import json
import logging
from argparse import Namespace

import speech
from speech.cli.process import sharing_the_cores
from speech.cli.tables import text_table
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import CorpusError, format_list
from speech.evaluation.boundaries import TOLERANCES_MS, compare_boundaries

logger = logging.getLogger(__name__)


def check(options: Namespace) -> int:
    given = {key: getattr(options, key) for key in ("dictionary", "phones", "tier")}
    settings = DataSettings(options.data, str(options.root), **given)
    corpus = read_corpus(locate_corpus(settings), settings)
    warned = "It can be used, but see the warnings."
    verdict = warned if corpus.findings.doubts else "No damage found."
    print(corpus.summary(), corpus.damage_report() if corpus.problems else verdict, sep="\n")
    return 1 if corpus.problems else 0


def export(options: Namespace) -> int:
    difference = speech.export(options.checkpoint, options.out, plugins=options.plugin)
    print(
        f"Wrote {options.out} ({options.out.stat().st_size / 1e6:.1f} MB). "
        f"In ONNX Runtime, its posteriors are within {difference:.0e} of the checkpoint's."
    )
    return 0


def adapt(options: Namespace) -> int:
    chosen = {"dictionary": options.dictionary, "device": options.device, "plugins": options.plugin}
    with sharing_the_cores():
        found = speech.adapt(options.checkpoint, options.corrections, options.out, **chosen)
    print(f"Word edges in {len(found.held_out)} utterances that were held out")
    print(f"  before: {found.before or 'it could not spell the words of your dictionary'}")
    print(f"  after:  {found.after}")
    if found.gained:
        print(f"It then learnt from those too. Give {options.out} to speech align as its model.")
    else:
        print(f"It gained nothing. Go on with {options.checkpoint}, or correct more recordings.")
    return 0


def compare(options: Namespace) -> int:
    found = compare_boundaries(options.reference, options.hypothesis)
    for side in ("reference", "hypothesis"):
        if names := found[f"only_in_{side}"]:
            logger.warning("%d files are only in the %s: %s", len(names), side, format_list(names))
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
