"""Score a checkpoint on one split of a corpus. `evaluate` shows all the steps in order."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from speech.data.corpora.corpus import Corpus
from speech.data.feature_cache import FeatureCache
from speech.devices import choose_device
from speech.errors import (
    ConfigError,
    naming_settings,
    require,
    setting,
    translate_memory_errors,
    translate_os_errors,
)
from speech.evaluation.corpus_lookup import open_corpus_for_scoring, open_corpus_for_tuning
from speech.evaluation.evaluator import Evaluation, Evaluator
from speech.evaluation.results import Results, build_results, format_summary, write_trn_files
from speech.evaluation.scoring import PhoneScorer
from speech.evaluation.settings import DecoderOverrides, EvaluateConfig
from speech.files import expand_path, write_json
from speech.logs import console_log, file_log
from speech.model.checkpoint import find_checkpoint, load_checkpoint
from speech.model.model import Ensemble, Model
from speech.model.run_folder import RunFolder, has_finished
from speech.plain_data import from_plain_data
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states

# Maps a setting's name in the shared code to its name in an evaluation, for error messages.
_SETTING_NAMES = {
    "data": "data.source",
    "dictionary": "data.dictionary",
    "encoder": "encoder",
    "language": "data.language",
    "plugins": "plugins",
}

logger = logging.getLogger(__name__)


def evaluate(
    checkpoint: str | Path | Sequence[str | Path],
    split: str = "test",
    folder: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Score a model on one split of a corpus, and return its phone error rate (PER) and more.

    Args:
        checkpoint: A checkpoint file or a run folder. A list of them is scored as an ensemble.
        split: "test", "dev", "test_full" or "all".
        folder: Where to write results.json, ref.trn, hyp.trn and report.html. None writes none.
        settings: Any other field of `EvaluateConfig`, as in
            `protocol="merged_silence", decoder="greedy", data={"root": "~/timit"}`.
    """
    with _evaluation_context():
        config = _build_config(checkpoint, split, settings)
        device = choose_device(config.device)
        output_folder = _resolve_output_folder(folder)
        import_plugins(config.plugins)

        # Load the model, and give it the decoder that the user asked for.
        checkpoints = _load_checkpoints(config.checkpoints, device, config.encoder)
        model = _combine_models(checkpoints)
        needs_tuning = _needs_decoder_tuning(model, config.decoder)
        model = _override_decoder(model, config.decoder)

        # Open the corpus. An ensemble is scored on the corpus of its first member.
        run_records = [loaded.run_record for loaded in checkpoints]
        corpus = open_corpus_for_scoring(run_records[0], config.data, config.split, output_folder)
        cache_dir = expand_path(config.data.cache_dir) if config.data.cache_dir else None
        cache = FeatureCache(cache_dir, model.extractor)

        with file_log(output_folder / "evaluate.log") if output_folder else nullcontext():
            # Tune the language model (LM) weight and the insertion penalty on the dev split, if the
            # stored values do not apply.
            if needs_tuning:
                tuning_corpus = corpus
                if config.split == "all":
                    tuning_corpus = open_corpus_for_tuning(
                        run_records[0], config.data, output_folder
                    )
                dev_evaluator = _build_evaluator(model, tuning_corpus, "dev", cache, config)
                dev_evaluation = dev_evaluator.evaluate(model, tune_on=tuning_corpus.split("dev"))
                model = dev_evaluation.model  # It has the tuned decoder.

            # Decode each utterance, and align its hypothesis with its reference.
            evaluator = _build_evaluator(model, corpus, config.split, cache, config)
            evaluation = evaluator.evaluate(model, boundaries=True)

            # Compute the PER and its confidence interval from the utterances' errors.
            base_results = build_results(
                evaluation.scored_utterances,
                model,
                corpus,
                config.split,
                evaluator.phone_scorer,
                *run_records,
                finished=all(loaded.has_finished_training() for loaded in checkpoints),
            )
            results = _add_checkpoint_and_overrides(base_results, checkpoints, config.decoder)

            if output_folder:
                logger.info("%s", format_summary(results), extra={"console": False})
                write_json(output_folder / "results.json", results)
                write_trn_files(output_folder, evaluation.scored_utterances, evaluator.phone_scorer)
                if config.report:
                    _write_html_report(output_folder, results, evaluation, cache, checkpoints)
                logger.info("Results are in %s", output_folder)
    return results


@dataclass(frozen=True)
class _LoadedCheckpoint:
    """A checkpoint file, and what an evaluation needs from it."""

    path: Path
    model: Model
    run_record: dict[str, Any]  # The checkpoint's "run" entry: how the model was trained.

    def find_run_folder(self) -> RunFolder | None:
        """Return the run whose best.pt or last.pt this is, or None if it is in no run folder."""
        run_folder = RunFolder(self.path.parent.parent)
        return run_folder if self.path in (run_folder.best, run_folder.last) else None

    def has_finished_training(self) -> bool:
        """Return whether its run trained to the end. This is true for a file with no run folder."""
        run_folder = self.find_run_folder()
        return run_folder is None or has_finished(run_folder)


@contextmanager
def _evaluation_context() -> Iterator[None]:
    """Log to the console, explain failures to the user, and keep the caller's random state."""
    with (
        naming_settings(_SETTING_NAMES),
        console_log(),
        preserve_random_states(),
        translate_memory_errors("Lower batch_size."),
        translate_os_errors(),
    ):
        yield


def _build_config(
    checkpoint: str | Path | Sequence[str | Path], split: str, settings: dict[str, Any]
) -> EvaluateConfig:
    """Check the arguments of `evaluate`, and return them as a config."""
    values = {"checkpoint": checkpoint, "split": split, **settings}
    if isinstance(values.get("decoder"), str):
        values["decoder"] = {"kind": values["decoder"]}
    return from_plain_data(EvaluateConfig, values)


def _resolve_output_folder(folder: str | Path | None) -> Path | None:
    """Return the folder for the results. Raise a ConfigError if it holds a training run."""
    if folder is None:
        return None
    output_folder = expand_path(folder)
    if RunFolder(output_folder).has_checkpoint:
        raise ConfigError(
            f"{output_folder}: holds a training run, whose results would be overwritten. "
            f"Choose another {setting('folder')}."
        )
    return output_folder


def _load_checkpoints(
    names: Sequence[str], device: torch.device, encoder_path: str | None
) -> list[_LoadedCheckpoint]:
    """Load the model of each checkpoint file or run folder onto `device`.

    `encoder_path` is the new location of a pretrained encoder that has moved since training.
    """
    checkpoints: list[_LoadedCheckpoint] = []
    for name in names:
        path = find_checkpoint(name).resolve()
        is_new = all(loaded.path != path for loaded in checkpoints)
        require(is_new, f"{path}: stands twice in checkpoint. Name it once.")
        contents = load_checkpoint(path)
        model = Model.from_checkpoint(contents, path, device, encoder_path)
        checkpoints.append(_LoadedCheckpoint(path, model, contents["run"]))
    return checkpoints


def _combine_models(checkpoints: Sequence[_LoadedCheckpoint]) -> Model:
    """Return the model of a single checkpoint, or the ensemble of several."""
    if len(checkpoints) == 1:
        return checkpoints[0].model
    return Ensemble.from_models({loaded.path: loaded.model for loaded in checkpoints})


def _switches_decoder_kind(model: Model, overrides: DecoderOverrides) -> bool:
    """Return whether the user asked for another kind of decoder than the model has."""
    if overrides.kind is None:
        return False
    return model.head.decoder_class(overrides.kind) is not type(model.decoder)


def _needs_decoder_tuning(model: Model, overrides: DecoderOverrides) -> bool:
    """Return whether the LM weight or the insertion penalty must be tuned on dev before scoring.

    The stored values were tuned for one kind of decoder on one model's posteriors, so they suit
    neither another kind nor an ensemble. `model` must still have its stored decoder.
    """
    if overrides.lm_weight is not None and overrides.insertion_penalty is not None:
        return False
    decoder_class = model.head.decoder_class(overrides.kind or model.decoder.settings.kind)
    is_tunable = any(decoder_class.steps)  # Greedy search has tuning step sizes of 0.
    if not is_tunable:
        return False
    return isinstance(model, Ensemble) or _switches_decoder_kind(model, overrides)


def _override_decoder(model: Model, overrides: DecoderOverrides) -> Model:
    """Return a copy of the model whose decoder has the user's `decoder.*` settings.

    In a decoder's settings, `lm_weight` and `insertion_penalty` are fixed if they are numbers, and
    may be tuned if they are None.
    """
    decoder = model.decoder
    if _switches_decoder_kind(model, overrides):
        # Both values must be tuned again.
        settings = replace(decoder.settings, lm_weight=None, insertion_penalty=None)
    elif isinstance(model, Ensemble):
        # Keep a value that the training config fixed. A tuned value is None here.
        settings = decoder.settings
    else:
        # Fix both at the values that the checkpoint's decoder uses.
        settings = replace(
            decoder.settings,
            lm_weight=decoder.lm_weight,
            insertion_penalty=decoder.insertion_penalty,
        )
    return model.with_decoder(replace(settings, **overrides.to_dict()))


def _build_evaluator(
    model: Model, corpus: Corpus, split: str, cache: FeatureCache, config: EvaluateConfig
) -> Evaluator:
    """Compute the features of a split, and return an evaluator for it."""
    utterances = corpus.split(split)
    cache.fill(utterances)
    phone_scorer = PhoneScorer(model.inventory, corpus, split, config.protocol)
    return Evaluator(utterances, cache, phone_scorer, config.batch_size)


def _add_checkpoint_and_overrides(
    base_results: dict[str, Any],
    checkpoints: Sequence[_LoadedCheckpoint],
    decoder_overrides: DecoderOverrides,
) -> Results:
    """Return the results with the keys `checkpoint` and `overrides`, which say what was scored.

    `speech report` reads `overrides` to list a changed decoder or an ensemble in a separate row.
    """
    overrides: dict[str, Any] = {}
    decoder_settings = decoder_overrides.to_dict()
    if decoder_settings:
        overrides["decoder"] = decoder_settings
    paths = [str(loaded.path) for loaded in checkpoints]
    if len(paths) == 1:
        return Results(base_results, checkpoint=paths[0], overrides=overrides)
    overrides["ensemble"] = len(paths)
    return Results(base_results, checkpoint=paths, overrides=overrides)


def _write_html_report(
    output_folder: Path,
    results: Results,
    evaluation: Evaluation,
    cache: FeatureCache,
    checkpoints: Sequence[_LoadedCheckpoint],
) -> None:
    """Write report.html. It has learning curves only for a single checkpoint in its run folder."""
    from speech.evaluation.report import write_report  # matplotlib is slow to import.

    metrics = []
    run_folder = checkpoints[0].find_run_folder()
    if len(checkpoints) == 1 and run_folder is not None:
        metrics = run_folder.read_metrics()
    path = output_folder / "report.html"
    write_report(path, results, evaluation.scored_utterances, evaluation.model, cache, metrics)
