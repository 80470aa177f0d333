"""Scoring a checkpoint on a split of the corpus it was trained on."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from speech.data.feature_cache import FeatureCache
from speech.devices import choose_device, translate_memory_errors
from speech.errors import (
    ConfigError,
    CorpusError,
    naming_settings,
    require,
    setting,
    translate_os_errors,
)
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import Results, build_results, describe, write_transcripts
from speech.evaluation.scoring import PhoneScorer
from speech.evaluation.settings import EvaluateConfig, EvaluationData
from speech.files import expand_path, write_json
from speech.logs import console_log, file_log
from speech.model.checkpoint import find_checkpoint, load_checkpoint
from speech.model.ensemble import Ensemble
from speech.model.model import Model
from speech.model.run_folder import RunFolder, has_finished
from speech.plain_data import from_plain_data
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states

# What evaluate.py calls the settings that other commands name differently.
_SETTING_NAMES = {"dictionary": "data.dictionary", "encoder": "encoder", "plugins": "plugins"}

logger = logging.getLogger(__name__)


def evaluate(
    checkpoint: str | Path | Sequence[str | Path],
    split: str = "test",
    folder: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Score a checkpoint, a run folder or an ensemble of them. `folder` gets the results too.

    `settings` are evaluate.py's, as in `protocol="merged_silence", data={"root": "~/timit"}`.
    """
    if isinstance(settings.get("decoder"), str):
        settings["decoder"] = {"kind": settings["decoder"]}
    with naming_settings(_SETTING_NAMES), console_log(), preserve_random_states():
        config = from_plain_data(
            EvaluateConfig, {"checkpoint": checkpoint, "split": split, **settings}
        )
        with translate_memory_errors("Lower batch_size."), translate_os_errors():
            return _evaluate(config, None if folder is None else expand_path(folder))


def _evaluate(config: EvaluateConfig, folder: Path | None) -> Results:
    device = choose_device(config.device)
    if folder and RunFolder(folder).holds_a_run:
        raise ConfigError(
            f"{folder}: holds a training run, whose results would be overwritten. "
            f"Choose another {setting('folder')}."
        )
    import_plugins(config.plugins)
    models, runs = {}, []
    for path in (find_checkpoint(name).resolve() for name in config.checkpoints):
        require(path not in models, f"{path}: stands twice in checkpoint. Name it once.")
        checkpoint = load_checkpoint(path)
        models[path] = Model.from_checkpoint(checkpoint, path, device, config.encoder)
        runs.append(checkpoint["run"])
    is_ensemble, finished = len(models) > 1, not any(map(_is_early, models))
    model = Ensemble.of(models) if is_ensemble else models[path]
    model, retune = _choose_decoder(model, config, is_ensemble)
    corpus = _open_corpus(config, runs[0], folder)
    cache = FeatureCache(
        expand_path(config.data.cache_dir) if config.data.cache_dir else None, model.extractor
    )

    def evaluator(corpus: Corpus, split: str) -> Evaluator:
        cache.fill(corpus.split(split))
        scoring = PhoneScorer(model.inventory, corpus, split, config.protocol)
        return Evaluator(corpus.split(split), cache, scoring, config.batch_size)

    with file_log(folder / "evaluate.log") if folder else nullcontext():
        if retune:
            tuning = _own_corpus(config, runs[0], folder) if config.split == "all" else corpus
            model = evaluator(tuning, "dev").evaluate(model, tune_on=tuning.split("dev")).model
        scorer = evaluator(corpus, config.split)
        outcomes = scorer.evaluate(model, boundaries=True).utterances
        results = Results(
            build_results(
                outcomes, model, corpus, config.split, scorer.scoring, *runs, finished=finished
            ),
            checkpoint=list(map(str, models)) if is_ensemble else str(path),
            overrides={"decoder": config.decoder.given} if config.decoder.given else {},
        )
        if is_ensemble:
            results["overrides"]["ensemble"] = len(models)
        if folder:
            logger.info("%s", describe(results), extra={"console": False})
            write_json(folder / "results.json", results)
            optional = results.protocol == "optional_silence"
            write_transcripts(
                folder, outcomes, scorer.scoring.inventory.scored_silence if optional else None
            )
            if config.report:
                from speech.evaluation.report import write_report  # matplotlib is slow to import.

                run = RunFolder(path.parent.parent)
                has_curves = path in (run.best, run.last) and not is_ensemble
                metrics = run.read_metrics() if has_curves else []
                write_report(folder / "report.html", results, outcomes, model, cache, metrics)
            logger.info("Results are in %s", folder)
    return results


def _is_early(checkpoint: Path) -> bool:
    run = RunFolder(checkpoint.parent.parent)
    return checkpoint in (run.best, run.last) and not has_finished(run)


def _choose_decoder(model: Model, config: EvaluateConfig, is_ensemble: bool) -> tuple[Model, bool]:
    """Apply the decoder overrides, and say whether its weights must be tuned again."""
    decoder, changes = model.decoder, config.decoder.given
    kind = model.head.decoder_class(changes.get("kind", decoder.settings.kind))
    switched = kind is not type(decoder)
    kept = decoder.settings if is_ensemble else decoder  # Its settings hold what was not tuned.
    weights = {
        key: None if switched else getattr(kept, key) for key in ("lm_weight", "insertion_penalty")
    }
    model = model.with_decoder(replace(decoder.settings, **{**weights, **changes}))
    return model, (switched or is_ensemble) and any(
        kind.steps
    ) and not changes.keys() >= weights.keys()


def _own_corpus(config: EvaluateConfig, run: dict[str, Any], folder: Path | None) -> Corpus:
    """The one it was trained on. A corpus that is scored whole has nothing left to tune on."""
    data = EvaluationData(cache_dir=config.data.cache_dir) if config.data.root else config.data
    try:
        return _open_corpus(replace(config, split="dev", data=data), run, folder)
    except CorpusError as error:
        raise CorpusError(
            f"{run['corpus']['root']}: is missing or has changed, and with split=all the decoder "
            "is tuned on its dev split. Restore it, or give decoder.lm_weight and "
            f"decoder.insertion_penalty."
        ) from error


def _open_corpus(config: EvaluateConfig, run: dict[str, Any], folder: Path | None) -> Corpus:
    trained_on, named = run["corpus"], config.data.root
    settings = from_plain_data(DataSettings, run["config"]["data"])
    settings = replace(settings, cache_dir=config.data.cache_dir)
    if config.data.skip_damaged is not None:
        settings = replace(settings, skip_damaged=config.data.skip_damaged)
    if config.data.dictionary:
        settings = replace(settings, dictionary=config.data.dictionary)
    if named:
        settings = _for_another_root(settings, named, config.data.source)
    elif not Path(trained_on["root"]).is_dir():
        if trained_on["kind"] != "synthetic":
            raise CorpusError(
                f"{trained_on['root']}: the {trained_on['kind']} corpus of this checkpoint is not "
                "there. Say where it is now, or name another: data.root=PATH"
            )
        settings = replace(settings, root=None)  # Generated again here, never at a stored path.
    tree = locate_corpus(settings)
    if folder:
        refuse_writing_into(tree, folder, setting("folder"))
    refuse_writing_into(tree, settings.cache, "data.cache_dir")
    whole = config.split == "all"
    corpus = open_corpus(tree, settings, whole)
    corpus.split(config.split)
    if not whole and corpus.fingerprint(config.split) != trained_on["fingerprints"].get(
        config.split
    ):
        change = f"{corpus.root}: its {config.split} split differs from the one at training time."
        # Generated speech may differ in its last bit between machines.
        if not (named or corpus.problems or settings.root is None):
            raise CorpusError(f"{change} To score it all the same, name it: data.root=PATH")
        logger.warning("%s Only that split is scored. To score every utterance: split=all", change)
    return corpus


def _for_another_root(settings: DataSettings, root: str, source: str | None) -> DataSettings:
    """The run's own corpus may have moved there, or it may be quite another."""
    moved = replace(settings, root=root, source=source or detect_format(expand_path(root)))
    if moved.source == "auto" and settings.source == "folder":  # Both formats have .phn files.
        with suppress(CorpusError):
            if identify_corpus(find_timit_tree(expand_path(root))) != "custom":
                return DataSettings(root=root, cache_dir=settings.cache_dir)
        return replace(moved, source="folder")
    if moved.source == settings.source or not {moved.source, settings.source} & READERS.keys():
        return moved
    return replace(moved, dev_speakers=(), test_speakers=(), phones=None, tier=None)
