"""`evaluate`: score a checkpoint on a split of the corpus it was trained on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from speech.checkpoint import find_checkpoint, load_checkpoint
from speech.cli.logs import file_log
from speech.cli.schema import EvaluateConfig
from speech.data.cache import FeatureCache
from speech.data.corpus import Corpus
from speech.data.sources import DataSettings, locate_corpus, open_corpus, refuse_writing_into
from speech.devices import choose_device, explain_memory_errors
from speech.errors import ConfigError, CorpusError
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import describe, summarise, write_transcripts
from speech.evaluation.system import System
from speech.files import user_path, write_json
from speech.plugins import import_plugins
from speech.records import from_plain
from speech.training.callbacks.metrics import read_metrics
from speech.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


def evaluate(values: dict[str, Any], folder: Path, overrides: Sequence[str] = ()) -> float:
    config = from_plain(EvaluateConfig, values)
    device = choose_device(config.device)
    if RunFolder(folder).holds_a_run:
        raise ConfigError(
            f"{folder}: holds a training run, whose results would be overwritten. "
            "Choose another hydra.run.dir."
        )
    import_plugins(config.plugins)
    path = find_checkpoint(config.checkpoint or "")
    checkpoint = load_checkpoint(path)
    system = System.from_checkpoint(checkpoint, path, device, config.encoder)
    retune = _choose_decoder(system, config)
    corpus = _open_corpus(config, checkpoint["run"], folder)
    cache = FeatureCache(user_path(config.data.cache_dir), system.extractor)

    def evaluator(split: str) -> Evaluator:
        cache.fill(corpus.split(split))
        return Evaluator(corpus.split(split), cache, config.protocol, config.batch_size)

    with file_log(folder / "evaluate.log"), explain_memory_errors("Lower batch_size."):
        if retune:
            evaluator("dev").run(system, tune=True)
        outcomes = evaluator(config.split).run(system, boundaries=True)
        results = summarise(
            outcomes, system, corpus, config.split, config.protocol, checkpoint["run"]
        )
        results["checkpoint"] = str(path.resolve())
        results["overrides"] = {"decoder": config.decoder.given} if config.decoder.given else {}
        write_json(folder / "results.json", results)
        write_transcripts(folder, outcomes, config.protocol)
        logger.info("%s", describe(results), extra={"console": False})
        print(describe(results), flush=True)
        if config.report:
            from speech.evaluation.report import write_report  # matplotlib is slow to import.

            run = RunFolder(path.resolve().parent.parent)
            metrics = read_metrics(run.metrics) if path.resolve() in (run.best, run.last) else []
            write_report(folder / "report.html", results, outcomes, system, cache, metrics)
        logger.info("Results are in %s", folder)
    return results["per"]


def _choose_decoder(system: System, config: EvaluateConfig) -> bool:
    """Apply the decoder overrides, and say whether its weights must be tuned again."""
    decoder, changes = system.decoder, config.decoder.given
    switched = replace(decoder.settings, **changes).kind_for(system.layout) != decoder.kind
    weights = {
        key: None if switched else getattr(decoder, key)
        for key in ("lm_weight", "insertion_penalty")
    }
    system.decoder = decoder.with_settings(replace(decoder.settings, **{**weights, **changes}))
    return switched and system.decoder.kind != "greedy"


def _open_corpus(config: EvaluateConfig, run: dict[str, Any], folder: Path) -> Corpus:
    trained_on, named = run["corpus"], config.data.root
    settings = from_plain(DataSettings, run["config"]["data"])
    settings = replace(settings, cache_dir=config.data.cache_dir)
    if config.data.skip_damaged is not None:
        settings = replace(settings, skip_damaged=config.data.skip_damaged)
    if named:
        settings = replace(settings, source="auto", root=named)
    elif not Path(trained_on["root"]).is_dir():
        if trained_on["kind"] != "synthetic":
            raise CorpusError(
                f"{trained_on['root']}: the {trained_on['kind']} corpus of this checkpoint is no "
                "longer there. Say where it is now: data.root=PATH"
            )
        settings = replace(settings, root=None)  # Generated again here, never at a stored path.
    tree = locate_corpus(settings)
    refuse_writing_into(tree, folder, "hydra.run.dir")
    refuse_writing_into(tree, user_path(config.data.cache_dir), "data.cache_dir")
    corpus = open_corpus(tree, settings)
    corpus.split(config.split)
    if corpus.fingerprint(config.split) != trained_on["fingerprints"].get(config.split):
        change = f"{corpus.root}: its {config.split} split differs from the one at training time."
        # Generated speech may differ in its last bit between machines.
        if not (named or corpus.problems or settings.root is None):
            raise CorpusError(f"{change} To score it all the same, name it: data.root=PATH")
        logger.warning("%s", change)
    return corpus
