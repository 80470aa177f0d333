"""Train and score every TIMIT recipe, and write one table of phone error rates (PER).

    make timit ROOT=PATH

A recipe is a file in conf/experiment/. The table has a row for each, with its PER on the test split
under three scoring protocols, which differ in how they count silence and weigh errors.
"(non-standard)" marks a PER that cannot be compared with standard ones, as on generated speech or
an incomplete corpus. The last column has another system's published PER, with its protocol.

It is meant for the licensed TIMIT, and also runs on the open sample and on generated speech. After
a stop or a kill, the same command continues where it was. docs/evaluation.md describes the
protocols and this command.
"""

import json
import logging
import sys
from argparse import ArgumentParser, RawTextHelpFormatter
from pathlib import Path

import speech
from speech.cli.tables import format_markdown_table
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.splits import identify_corpus
from speech.files import expand_path, write_text
from speech.model.run_folder import RunFolder

PROTOCOLS = ("kaldi", "merged_silence", "optional_silence")

# For each recipe, the PER of another group's system on the core test set, and its protocol.
PUBLISHED_BY_RECIPE = {
    "timit_cbhg": "18.5, kaldi: Kaldi's DNN",
    "timit_mgru": "14.9, optional_silence: pytorch-kaldi's Li-GRU",
    "timit_ctc": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_transducer": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_attention": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_wav2vec2": "",
    "timit_finetune": "8.0, merged_silence: SpeechBrain's fine-tuned wav2vec 2.0",
}
RECIPES = list(PUBLISHED_BY_RECIPE)

_RECIPES_WITH_ENCODER = ("timit_wav2vec2", "timit_finetune")
_TITLE_BY_CORPUS_KIND = {"timit": "TIMIT's core test set", "synthetic": "generated speech"}


def train_and_score(recipe: str, overrides: list[str], out_folder: Path) -> list[str]:
    """Train or resume a recipe, and return the table's cell for each protocol.

    The scores of a run that had already finished are read from its earlier evaluations.
    """
    # The overrides are for all recipes, but only some of them use a pretrained encoder.
    if recipe not in _RECIPES_WITH_ENCODER:
        overrides = [text for text in overrides if not text.startswith("features.encoder=")]
    run_folder = RunFolder(out_folder / recipe)
    if run_folder.config.is_file():
        overrides = [*overrides, f"resume={run_folder.path}"]
    config = speech.load_config(f"experiment={recipe}", *overrides)
    run = speech.train(config, run_folder.path)

    cells = []
    for protocol in PROTOCOLS:
        results_path = out_folder / f"{recipe}-{protocol}" / "results.json"
        # `trained` is false if the run had already finished, so its earlier scores still hold.
        if run.trained or not results_path.is_file():
            speech.evaluate(
                run_folder.path,
                "test",
                results_path.parent,
                protocol=protocol,
                data={"cache_dir": config.data.cache_dir},
                report=False,
            )
        results = json.loads(results_path.read_bytes())
        note = "" if results["standard"] else " (non-standard)"
        cells.append(f"{results['per']:.1f}{note}")
    return cells


def main() -> int:
    """Run the recipes, save the table after each one, and return the exit status."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=expand_path, help="the folder of the corpus")
    parser.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="overrides for every recipe"
    )
    parser.add_argument(
        "--out",
        type=expand_path,
        default=Path("outputs/timit"),
        help="the folder for the runs and the table",
    )
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=RECIPES)
    options = parser.parse_intermixed_args()

    corpus_kind = identify_corpus(find_timit_tree(options.root))
    overrides = [f"data.root={options.root}"]
    if corpus_kind != "timit":
        overrides.append("data.source=auto")  # The recipes themselves accept only the real TIMIT.
    overrides += options.settings

    title = _TITLE_BY_CORPUS_KIND.get(corpus_kind, f"the {corpus_kind} corpus")
    table_path = options.out / "results.md"
    rows = [["Recipe", *PROTOCOLS, "Published, not run by us"]]
    exit_status = 0
    for recipe in options.only:
        try:
            cells = train_and_score(recipe, overrides, options.out)
        except speech.SpeechError as error:  # Such as a missing optional package. The rest go on.
            logging.error("%s failed: %s", recipe, error)
            cells = ["failed"] * len(PROTOCOLS)
            exit_status = 1
        rows.append([recipe, *cells, PUBLISHED_BY_RECIPE[recipe]])
        table = f"PER on {title}\n\n{format_markdown_table(rows)}\n"
        write_text(table_path, table)
    print(f"{table}\nThis table is in {table_path}")
    return exit_status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except speech.SpeechError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Give the same command again to go on.")
