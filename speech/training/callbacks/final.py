"""A run's last work: tuning its best model's decoder on all of dev, and reporting on it."""

import logging
from collections.abc import Callable

from speech.data.corpora.corpus import Corpus
from speech.data.feature_cache import FeatureCache
from speech.errors import TrainingError
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import build_results, format_headline
from speech.evaluation.scoring import PhoneScorer
from speech.files import write_json
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.training.callbacks.base import Callback
from speech.training.settings import TrainConfig

logger = logging.getLogger(__name__)


class FinalScore(Callback):
    writer_only = True

    def __init__(
        self,
        config: TrainConfig,
        corpus: Corpus,
        cache: FeatureCache,
        folder: RunFolder,
        seconds: Callable[[], float | None],
    ) -> None:
        self.config, self.corpus, self.cache, self.folder = config, corpus, cache, folder
        self.seconds = seconds

    def after_train(self) -> None:
        config, folder, dev = self.config, self.folder, self.corpus.split("dev")
        if not self.trainer.finished:
            return
        if not folder.best.exists():
            raise TrainingError("No dev score was finite. Lower optimizer.lr, or use model=sligru.")
        best, device = load_checkpoint(folder.best), self.cache.extractor.device
        model = Model.from_checkpoint(best, folder.best, device, config.features.encoder)
        scoring = PhoneScorer(model.inventory, self.corpus, "dev", config.protocol)
        evaluator = Evaluator(dev, self.cache, scoring, config.trainer.eval_batch_size)
        evaluation = evaluator.evaluate(model, tune_on=dev, boundaries=True)
        model, outcomes = evaluation.model, evaluation.utterances
        best["run"]["seconds"] = self.seconds()  # Choosing the best epoch took all of the run.
        save_checkpoint({**best, "decoder": model.to_checkpoint()["decoder"]}, folder.best)
        record = {**best["run"], "config": config.record()}
        results = build_results(outcomes, model, self.corpus, "dev", scoring, record)
        write_json(folder.results, results)
        line = f"Best, at epoch {results['epoch']}: {format_headline(results)}"
        logger.info("%s", line, extra={"console": False})
        if config.report:
            from speech.evaluation.report import write_report  # matplotlib is slow to import.

            write_report(folder.report, results, outcomes, model, self.cache, folder.read_metrics())
            logger.info("Report: %s", folder.report)
