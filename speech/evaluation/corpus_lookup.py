"""Find and open the corpus on which a checkpoint is scored.

By default this is the corpus that the model was trained on. The checkpoint's run record (its "run"
entry) holds that corpus's folder, its data settings and a fingerprint (a hash) of each split. With
`data.root`, the user names the folder to which that corpus has moved, or a different corpus.

A corpus of the kind "synthetic" is speech that this package generates, and can generate again.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from speech.data.corpora.changes import SplitChange, explain_rule_change, find_split_change
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.formats import READERS
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import (
    detect_format,
    locate_corpus,
    open_corpus,
    refuse_writing_into,
)
from speech.data.corpora.splits import identify_corpus
from speech.errors import CorpusError, setting
from speech.evaluation.settings import EvaluationDataSettings
from speech.files import expand_path
from speech.plain_data import from_plain_data

logger = logging.getLogger(__name__)


def open_corpus_for_scoring(
    run_record: dict[str, Any],
    overrides: EvaluationDataSettings,
    split: str,
    output_folder: Path | None,
) -> Corpus:
    """Open the corpus to score, and check that `split` is the same as at training time.

    `overrides` are the user's `data.*` settings. `output_folder` is refused if it lies inside the
    corpus, because a corpus is never written to.
    """
    settings = _build_data_settings(run_record, overrides)
    location = locate_corpus(settings)
    refuse_writing_into(location, output_folder, setting("folder"))
    refuse_writing_into(location, settings.cache, "data.cache_dir")

    uses_whole_corpus = split == "all"
    corpus = open_corpus(location, settings, uses_whole_corpus)
    corpus.split(split)  # This raises an error if the corpus has no such split.
    if uses_whole_corpus:
        return corpus
    change = find_split_change(corpus, split, run_record["corpus"])
    if change is SplitChange.NOTHING:
        return corpus
    # A folder that the user named may be any corpus, so there a change of rules needs proof.
    if change is SplitChange.RULES or (change is SplitChange.RULES_OR_FILES and not overrides.root):
        logger.warning("%s", explain_rule_change(corpus, split, change))
        return corpus

    # A changed split is an error unless something explains it: the user named the corpus, damaged
    # files were skipped, or the speech was generated again, which can change a sample's last bit
    # on another machine.
    was_generated_again = settings.root is None  # Only `_build_data_settings` clears the root.
    is_change_explained = bool(overrides.root) or bool(corpus.problems) or was_generated_again
    message = f"{corpus.root}: its {split} split differs from the one at training time."
    if not is_change_explained:
        raise CorpusError(f"{message} To score it all the same, name it: data.root=PATH")
    logger.warning("%s Only that split is scored. To score every utterance: split=all", message)
    return corpus


def open_corpus_for_tuning(
    run_record: dict[str, Any], overrides: EvaluationDataSettings, output_folder: Path | None
) -> Corpus:
    """Open the corpus that the model was trained on, to tune the decoder on its dev split.

    With `split=all`, every utterance of the scored corpus is test data. The language model weight
    and the insertion penalty must then be tuned on other speech.
    """
    if overrides.root:
        # The user's data settings describe the scored corpus, and not the training corpus.
        overrides = EvaluationDataSettings(cache_dir=overrides.cache_dir)
    try:
        return open_corpus_for_scoring(run_record, overrides, "dev", output_folder)
    except CorpusError as error:
        raise CorpusError(
            f"{run_record['corpus']['root']}: is missing or has changed, and with split=all the "
            "decoder is tuned on its dev split. Restore it, or give decoder.lm_weight and "
            "decoder.insertion_penalty."
        ) from error


def _build_data_settings(
    run_record: dict[str, Any], overrides: EvaluationDataSettings
) -> DataSettings:
    """Return the data settings of the training run, with the user's overrides applied."""
    settings = from_plain_data(DataSettings, run_record["config"]["data"])
    settings = replace(settings, cache_dir=overrides.cache_dir)
    if overrides.skip_damaged is not None:
        settings = replace(settings, skip_damaged=overrides.skip_damaged)
    if overrides.dictionary:
        settings = replace(settings, dictionary=overrides.dictionary)
    if overrides.root:
        return _adapt_settings_to_root(settings, overrides.root, overrides.source)

    training_corpus = run_record["corpus"]
    if Path(training_corpus["root"]).is_dir():
        return settings
    if training_corpus["kind"] == "synthetic":
        # Generate it again in the default folder. Never write to a path that a checkpoint names.
        return replace(settings, root=None)
    raise CorpusError(
        f"{training_corpus['root']}: the {training_corpus['kind']} corpus of this checkpoint is "
        "not there. Say where it is now, or name another: data.root=PATH"
    )


def _adapt_settings_to_root(
    training_settings: DataSettings, root: str, source: str | None
) -> DataSettings:
    """Return the settings with which to read the corpus at `root`, whose format is `source`.

    If it has the training corpus's format, it may be that corpus after a move, so it keeps the
    training settings and gets the same split. If `source` is None, the format is detected.
    """
    training_source = training_settings.source
    source = source or detect_format(expand_path(root))
    settings = replace(training_settings, root=root, source=source)

    # Any corpus with .phn files is detected as "auto", which means TIMIT's layout. A corpus in the
    # format "folder" can have .phn files too, so keep that format unless this is a TIMIT corpus.
    if source == "auto" and training_source == "folder":
        if _is_known_timit_corpus(expand_path(root)):
            return DataSettings(root=root, cache_dir=training_settings.cache_dir)
        return replace(settings, source="folder")

    # READERS has every format except TIMIT's layout, which is "auto", "timit", "sample" or
    # "synthetic" in `source`.
    both_have_timit_layout = source not in READERS and training_source not in READERS
    if source == training_source or both_have_timit_layout:
        return settings

    # It is a different corpus, so drop the settings that only fit the training corpus.
    return replace(settings, dev_speakers=(), test_speakers=(), phones=None, tier=None)


def _is_known_timit_corpus(root: Path) -> bool:
    """Return whether `root` holds TIMIT, TIMIT's free sample, or synthetic speech."""
    try:
        return identify_corpus(find_timit_tree(root)) != "custom"  # "custom" is any other corpus.
    except CorpusError:
        return False
