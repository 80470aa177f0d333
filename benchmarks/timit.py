"""Train and score every TIMIT recipe, and fill in one table: make timit ROOT=PATH

Run it again after a stop or a kill, and it goes on where it was.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import speech
from speech.cli.tables import format_markdown_table
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.splits import identify_corpus
from speech.files import expand_path, write_text
from speech.model.run_folder import RunFolder

PROTOCOLS = ("kaldi", "merged_silence", "optional_silence")
# Core-test figures of other people's systems, each under its own protocol.
AIMS = {
    "timit_cbhg": "18.5, kaldi: Kaldi's DNN",
    "timit_mgru": "14.9, optional_silence: pytorch-kaldi's Li-GRU",
    "timit_ctc": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_transducer": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_attention": "14.8, merged_silence: SpeechBrain's CTC",
    "timit_wav2vec2": "",
    "timit_finetune": "8.0, merged_silence: SpeechBrain's fine-tuned wav2vec 2.0",
}


def _scores(recipe: str, folder: Path, settings: list[str]) -> list[str]:
    run = RunFolder(folder / recipe)
    if "wav2vec2" not in recipe and "finetune" not in recipe:
        settings = [line for line in settings if not line.startswith("features.encoder=")]
    resume = [f"resume={run.path}"] if run.config.is_file() else []
    config = speech.load_config(f"experiment={recipe}", *settings, *resume)
    trained, cells = speech.train(config, run.path).trained, []
    for protocol in PROTOCOLS:
        scored = folder / f"{recipe}-{protocol}"
        if trained or not (scored / "results.json").is_file():
            data = {"cache_dir": config.data.cache_dir}
            speech.evaluate(run.path, "test", scored, protocol=protocol, data=data, report=False)
        results = json.loads((scored / "results.json").read_bytes())
        cells.append(f"{results['per']:.1f}{'' if results['standard'] else ' (non-standard)'}")
    return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=expand_path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="for every recipe")
    parser.add_argument("--out", type=expand_path, default=Path("outputs/timit"))
    parser.add_argument("--only", nargs="+", choices=AIMS, default=list(AIMS))
    options = parser.parse_intermixed_args()
    kind, failed = identify_corpus(find_timit_tree(options.root)), False
    settings = [
        f"data.root={options.root}",
        *["data.source=auto"] * (kind != "timit"),
        *options.settings,
    ]
    title = {"timit": "TIMIT's core test set", "synthetic": "generated speech"}.get(
        kind, f"the {kind} corpus"
    )
    rows = [["Recipe", *PROTOCOLS, "Published, not run by us"]]
    for recipe in options.only:
        try:
            cells = _scores(recipe, options.out, settings)
        except speech.SpeechError as error:  # A missing extra must not hold up the others.
            logging.error("%s failed: %s", recipe, error)
            cells, failed = ["failed"] * len(PROTOCOLS), True
        rows.append([recipe, *cells, AIMS[recipe]])
        table = f"PER on {title}\n\n{format_markdown_table(rows)}\n"
        write_text(options.out / "results.md", table)
    print(f"{table}\nThis table is in {options.out / 'results.md'}")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except speech.SpeechError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Give the same command again to go on.")
