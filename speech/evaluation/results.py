"""Build the contents of results.json from the utterances' scores, and format them for printing.

docs/evaluation.md describes every key of results.json. This module also writes the transcripts
with which anyone can check the phone error rate (PER).
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speech import provenance
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import Corpus
from speech.errors import suggest_name
from speech.evaluation.bootstrap import estimate_confidence_interval
from speech.evaluation.evaluator import ScoredUtterance
from speech.evaluation.scoring import ERROR_KINDS, PhoneScorer, format_trn_line, get_optional_phone
from speech.files import write_text
from speech.model.model import Model

# A phone boundary counts as correct if it is within this distance of the reference's boundary.
BOUNDARY_TOLERANCES_MS = (10, 20, 50)

# TIMIT and its free sample. A result on these is `standard` unless `_collect_notes` has a note.
_STANDARD_CORPORA = ("timit", "sample")

# The values of `Corpus.kind` that identify one corpus. Any other value can stand for many corpora.
_UNIQUE_CORPORA = ("timit", "sample", "synthetic")


class Results(dict[str, Any]):
    """The contents of results.json. Each key is an attribute too, as in `results.per`."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"The results have no {key}. {suggest_name(key, self)}")
        return self[key]

    def __repr__(self) -> str:
        return format_summary(self)


def build_results(
    scored_utterances: Sequence[ScoredUtterance],
    model: Model,
    corpus: Corpus,
    split: str,
    phone_scorer: PhoneScorer,
    *run_records: dict[str, Any],
    finished: bool = True,
) -> dict[str, Any]:
    """Return the contents of results.json for one split.

    A run record is a checkpoint's "run" entry, which says how the model was trained. Pass one, or
    one for each member of an ensemble. The seed, step and config in the results are the first
    record's. `finished` says whether training had reached its end.
    """
    utterances = [scored.utterance for scored in scored_utterances]
    errors = np.array([scored.score.errors for scored in scored_utterances])
    reference_lengths = np.array([len(scored.score.reference) for scored in scored_utterances])
    error_counts: Counter[str] = Counter()
    for scored in scored_utterances:
        error_counts.update(scored.score.counts)

    labelled_frames = sum(scored.labelled_frames for scored in scored_utterances)
    correct_frames = sum(scored.correct_frames for scored in scored_utterances)
    top3_frames = sum(scored.top3_frames for scored in scored_utterances)

    speakers = {utterance.speaker for utterance in utterances}
    notes = _collect_notes(corpus, split, speakers, run_records, finished)
    run_record = run_records[0]
    training_corpus = run_record["corpus"]
    short_training_fingerprint = training_corpus["fingerprints"]["train"][:8]
    return {
        # The phone error rate.
        "per": _to_percent(errors.sum(), reference_lengths.sum()),
        "per_interval": list(estimate_confidence_interval(errors, reference_lengths)),
        **{kind: error_counts[kind] for kind in ERROR_KINDS},
        # What it was measured on.
        "reference_phones": int(reference_lengths.sum()),
        "utterances": len(utterances),
        "corpus_utterances": _count_distinct_utterances(corpus),
        "corpus": corpus.kind,
        "split": split,
        "protocol": phone_scorer.protocol,
        # The words that were not in the dictionary, whose reference phones come from G2P.
        "guessed_words": sum(utterance.oov_word_count for utterance in utterances),
        "unseen_phones": phone_scorer.count_unseen_phones(utterances),
        "standard": corpus.kind in _STANDARD_CORPORA and not notes,
        "notes": notes,
        # The other measures.
        "frame_accuracy": _to_percent(correct_frames, labelled_frames),
        "top3_accuracy": _to_percent(top3_frames, labelled_frames),
        "loss": _compute_loss_per_frame(scored_utterances),
        "too_short_for_ctc": [
            scored.utterance.id for scored in scored_utterances if scored.is_too_short_for_ctc
        ],
        "boundary_accuracy": _compute_boundary_accuracy(scored_utterances),
        # How the model and this result were made.
        "decoder": model.decoder.describe(),
        "seed": run_record["config"]["seed"],
        "epoch": run_record["epoch"],
        "step": run_record["step"],
        "finished": finished,
        "parameters": model.parameter_count,
        "training_seconds": _sum_training_seconds(run_records),
        "commit": provenance.git_commit(),
        "training_commit": run_record["commit"],
        "versions": provenance.library_versions(),
        "split_fingerprint": corpus.fingerprint(split),
        "trained_on": f"{training_corpus['kind']} {short_training_fingerprint}",
        "config": run_record["config"],
        # `speech report` needs these counts for the paired bootstrap.
        "by_utterance": {
            utterance.id: {"errors": int(errors[index]), "phones": int(reference_lengths[index])}
            for index, utterance in enumerate(utterances)
        },
    }


def _to_percent(count: float, total: float) -> float | None:
    """Return `count` as a percentage of `total`, or None if there was nothing to count."""
    if total == 0:
        return None
    return round(float(100 * count / total), 3)


def _count_distinct_utterances(corpus: Corpus) -> int:
    """Count the utterances of all splits. Splits can overlap, as test and test_full do."""
    return len({utterance for utterances in corpus.splits.values() for utterance in utterances})


def _compute_loss_per_frame(scored_utterances: Sequence[ScoredUtterance]) -> float | None:
    """Return the mean loss per frame of the utterances that have a loss, or None if none has."""
    losses = [scored.loss for scored in scored_utterances if scored.loss is not None]
    if not losses:
        return None
    frame_count = sum(scored.frame_count for scored in scored_utterances if scored.loss is not None)
    return round(sum(losses) / frame_count, 5)


def _compute_boundary_accuracy(
    scored_utterances: Sequence[ScoredUtterance],
) -> dict[str, float | None]:
    """Return the percentage of phone boundaries within each tolerance, under keys like "20ms"."""
    errors_in_samples = np.concatenate([scored.boundary_errors for scored in scored_utterances])
    errors_ms = errors_in_samples * 1000 / SAMPLE_RATE
    return {
        f"{tolerance_ms}ms": _to_percent((errors_ms <= tolerance_ms).sum(), len(errors_ms))
        for tolerance_ms in BOUNDARY_TOLERANCES_MS
    }


def _sum_training_seconds(run_records: Sequence[dict[str, Any]]) -> float | None:
    """Return the total training time of the runs, or None if one of them did not record it."""
    if any(record.get("seconds") is None for record in run_records):
        return None
    return sum(record["seconds"] for record in run_records)


def _collect_notes(
    corpus: Corpus,
    split: str,
    scored_speakers: set[str],
    run_records: Sequence[dict[str, Any]],
    finished: bool,
) -> list[str]:
    """Return every reason why this result cannot be compared with standard ones, once each."""
    corpus_notes = corpus.deviations()  # For example, that damaged files were skipped.
    notes = list(corpus_notes)
    for run_record in run_records:
        for note in run_record["corpus"]["deviations"]:
            if note not in corpus_notes:
                notes.append(f"in training, {note}")
        notes += _list_training_data_notes(run_record, corpus.kind, split, scored_speakers)
    if not finished:
        notes.append("its training had not finished")
    return list(dict.fromkeys(notes))


def _list_training_data_notes(
    run_record: dict[str, Any], corpus_kind: str, split: str, scored_speakers: set[str]
) -> list[str]:
    """Return notes on a model that was trained on another corpus, or on the scored speakers.

    The record's ancestors count too. They are the models that this one was fine-tuned from.
    """
    training_corpus = run_record["corpus"]
    which_speakers = "scored speakers" if split == "all" else f"{split} speakers"
    notes = []
    if training_corpus["kind"] != corpus_kind:
        notes.append(f"the model was trained on the {training_corpus['kind']} corpus")
    shared_speakers = scored_speakers & set(training_corpus["train_speakers"])
    if shared_speakers:
        notes.append(f"{len(shared_speakers)} of the {which_speakers} were in the training set")

    for ancestor in run_record["ancestors"]:
        if ancestor["kind"] is None:
            notes.append("it started from weights whose training data is unknown")
        elif ancestor["kind"] != corpus_kind:
            notes.append(f"it started from weights trained on the {ancestor['kind']} corpus")
        elif (
            corpus_kind not in _UNIQUE_CORPORA
            and ancestor["fingerprint"] != training_corpus["fingerprints"]["train"]
        ):
            notes.append("it started from weights trained on other speech")
        shared_speakers = scored_speakers & set(ancestor["train_speakers"])
        if shared_speakers:
            notes.append(
                f"it started from weights trained on {len(shared_speakers)} of the {which_speakers}"
            )
    return notes


def format_headline(results: dict[str, Any]) -> str:
    """Return one line with the PER, its confidence interval, the corpus, split and protocol."""
    low, high = results["per_interval"]
    corpus = "generated speech" if results["corpus"] == "synthetic" else results["corpus"]
    return (
        f"PER {results['per']:.2f}% (95% interval {low:.1f} to {high:.1f}) on {corpus}, "
        f"{describe_split(results['split'])}, {results['protocol']} protocol"
    )


def describe_split(split: str) -> str:
    """Return a split's name for use in a sentence, such as "test split"."""
    return "whole corpus" if split == "all" else f"{split} split"


def format_coverage(results: dict[str, Any]) -> str:
    """Return how much of the corpus was scored, such as "192 of 5,040 utterances"."""
    corpus_utterances = results.get("corpus_utterances")  # Earlier releases did not record it.
    if not corpus_utterances:
        return f"{results['utterances']:,} utterances"
    return f"{results['utterances']:,} of {corpus_utterances:,} utterances"


def format_summary(results: dict[str, Any]) -> str:
    """Return what an evaluation prints: the headline, and then an indented line for each detail."""
    lines = [
        format_headline(results),
        f"{format_coverage(results)}, {results['reference_phones']:,} reference phones",
        ", ".join(f"{results[kind]:,} {kind}" for kind in ERROR_KINDS),
    ]
    if results["frame_accuracy"] is not None:
        lines.append(
            f"frame accuracy {results['frame_accuracy']:.2f}%, "
            f"top-3 {results['top3_accuracy']:.2f}%, loss {results['loss']:.3f}"
        )

    boundary_accuracy = results["boundary_accuracy"]
    if None not in boundary_accuracy.values():
        shares = ", ".join(
            f"{percent:.1f}% within {tolerance.removesuffix('ms')} ms"
            for tolerance, percent in boundary_accuracy.items()
        )
        lines.append(f"phone boundaries, given the phones: {shares}")

    oov_word_count = results.get("guessed_words")
    if oov_word_count:
        lines.append(f"{oov_word_count:,} reference words were not in the dictionary")

    unseen_phones = results.get("unseen_phones")
    if unseen_phones:
        counts = ", ".join(f"{phone} ({count})" for phone, count in unseen_phones.items())
        lines.append(f"errors, as the model has no such phones: {counts}")

    short_ids = results["too_short_for_ctc"]
    if short_ids:
        lines.append(
            f"{len(short_ids)} too short for CTC, scored without a loss: {', '.join(short_ids)}"
        )

    lines.append(_format_decoder_and_seed(results))
    lines += [f"Non-standard: {note}" for note in results["notes"]]
    return "\n  ".join(lines)


def _format_decoder_and_seed(results: dict[str, Any]) -> str:
    """Return a line such as "viterbi decoder, lm_weight 2, insertion_penalty 0, seed 1"."""
    decoder = results["decoder"]
    parts = [f"{decoder['kind']} decoder"]
    for weight_name in ("lm_weight", "insertion_penalty"):
        if weight_name in decoder:
            parts.append(f"{weight_name} {decoder[weight_name]:g}")
    ensemble_size = results.get("overrides", {}).get("ensemble")
    parts.append(f"an ensemble of {ensemble_size}" if ensemble_size else f"seed {results['seed']}")
    return ", ".join(parts)


def write_trn_files(
    folder: Path, scored_utterances: Sequence[ScoredUtterance], phone_scorer: PhoneScorer
) -> None:
    """Write the scored references to ref.trn and the hypotheses to hyp.trn, for NIST sclite."""
    optional_phone = get_optional_phone(phone_scorer.protocol, phone_scorer.inventory)
    reference_lines = []
    hypothesis_lines = []
    for scored in scored_utterances:
        utterance_id = scored.utterance.id
        reference_lines.append(
            format_trn_line(scored.score.reference, utterance_id, optional_phone)
        )
        hypothesis_lines.append(format_trn_line(scored.score.hypothesis, utterance_id))
    write_text(folder / "ref.trn", "".join(reference_lines))
    write_text(folder / "hyp.trn", "".join(hypothesis_lines))
