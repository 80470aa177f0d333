"""results.json and the transcripts that let anyone check it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speech import provenance
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import Corpus
from speech.errors import suggest_name
from speech.evaluation.evaluator import ScoredUtterance
from speech.evaluation.scoring import PhoneScorer, interval, resampled_rates, trn_line
from speech.files import write_text
from speech.model.model import Model

BOUNDARY_TOLERANCES_MS = (10, 20, 50)
ERROR_KINDS = ("substitutions", "deletions", "insertions")


class Results(dict[str, Any]):
    """The content of results.json. Each key is an attribute too, as in `results.per`."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"The results have no {key}. {suggest_name(key, self)}")
        return self[key]

    def __repr__(self) -> str:
        return describe(self)


def build_results(
    outcomes: Sequence[ScoredUtterance],
    model: Model,
    corpus: Corpus,
    split: str,
    scoring: PhoneScorer,
    run: dict[str, Any],
    *others: dict[str, Any],
    finished: bool = True,
) -> dict[str, Any]:
    """`run` is a checkpoint's record of its training, and `others` are an ensemble's further."""
    counts = sum((outcome.score.counts for outcome in outcomes), Counter[str]())
    errors = np.array([outcome.score.errors for outcome in outcomes])
    phones = np.array([len(outcome.score.reference) for outcome in outcomes])
    frames = sum(outcome.labelled_frames for outcome in outcomes)
    losses = [(o.loss, o.frames) for o in outcomes if o.loss is not None]
    misses = np.concatenate([outcome.boundary_errors for outcome in outcomes]) * 1000 / SAMPLE_RATE
    each = (note for own in (run, *others) for note in _notes(outcomes, corpus, split, own))
    notes = [*dict.fromkeys(each), *["its training had not finished"] * (not finished)]
    seconds = [own.get("seconds") for own in (run, *others)]
    return {
        "per": _percent(errors.sum(), phones.sum()),
        "per_interval": interval(resampled_rates(errors, phones)),
        **{kind: counts[kind] for kind in ERROR_KINDS},
        "reference_phones": int(phones.sum()),
        "utterances": len(outcomes),
        "corpus_utterances": len(set().union(*corpus.splits.values())),
        "corpus": corpus.kind,
        "split": split,
        "protocol": scoring.protocol,
        "guessed_words": sum(outcome.utterance.guessed_words for outcome in outcomes),
        "unseen_phones": scoring.unseen(outcome.utterance for outcome in outcomes),
        "standard": corpus.kind in ("timit", "sample") and not notes,
        "notes": notes,
        "frame_accuracy": _percent(sum(o.correct_frames for o in outcomes), frames),
        "top3_accuracy": _percent(sum(o.top3_frames for o in outcomes), frames),
        "loss": round(sum(v for v, _ in losses) / sum(n for _, n in losses), 5) if losses else None,
        "too_short_for_ctc": [o.utterance.id for o in outcomes if o.too_short],
        "boundary_accuracy": {
            f"{ms}ms": _percent((misses <= ms).sum(), len(misses)) for ms in BOUNDARY_TOLERANCES_MS
        },
        "decoder": model.decoder.describe(),
        "seed": run["config"]["seed"],
        "epoch": run["epoch"],
        "step": run["step"],
        "finished": finished,
        "parameters": model.parameter_count,
        "training_seconds": None if None in seconds else sum(filter(None, seconds)),
        "commit": provenance.git_commit(),
        "training_commit": run["commit"],
        "versions": provenance.library_versions(),
        "split_fingerprint": corpus.fingerprint(split),
        "trained_on": f"{run['corpus']['kind']} {run['corpus']['fingerprints']['train'][:8]}",
        "config": run["config"],
        "by_utterance": {
            outcome.utterance.id: {"errors": int(wrong), "phones": int(total)}
            for outcome, wrong, total in zip(outcomes, errors, phones, strict=True)
        },
    }


def _percent(part: float, whole: float) -> float | None:
    return round(float(100 * part / whole), 3) if whole else None


def _notes(
    outcomes: Sequence[ScoredUtterance], corpus: Corpus, split: str, run: dict[str, Any]
) -> list[str]:
    trained_on, notes = run["corpus"], corpus.deviations()
    notes += [f"in training, {note}" for note in trained_on["deviations"] if note not in notes]
    if trained_on["kind"] != corpus.kind:
        notes.append(f"the model was trained on the {trained_on['kind']} corpus")
    speakers = {outcome.utterance.speaker for outcome in outcomes}
    whose = "scored" if split == "all" else split
    if heard := speakers & set(trained_on["train_speakers"]):
        notes.append(f"{len(heard)} of the {whose} speakers were in the training set")
    for ancestor in run["ancestors"]:
        if ancestor["kind"] is None:
            notes.append("it started from weights whose training data is unknown")
        elif ancestor["kind"] != corpus.kind:
            notes.append(f"it started from weights trained on the {ancestor['kind']} corpus")
        elif (
            corpus.kind not in ("timit", "sample", "synthetic")
            and ancestor["fingerprint"] != trained_on["fingerprints"]["train"]
        ):
            notes.append("it started from weights trained on other speech")
        if heard := speakers & set(ancestor["train_speakers"]):
            notes.append(f"it started from weights trained on {len(heard)} of the {whose} speakers")
    return notes


def format_headline(results: dict[str, Any]) -> str:
    low, high = results["per_interval"]
    corpus = "generated speech" if results["corpus"] == "synthetic" else results["corpus"]
    return (
        f"PER {results['per']:.2f}% (95% interval {low:.1f} to {high:.1f}) on {corpus}, "
        f"{describe_split(results['split'])}, {results['protocol']} protocol"
    )


def describe_split(split: str) -> str:
    return "whole corpus" if split == "all" else f"{split} split"


def coverage(results: dict[str, Any]) -> str:
    """Older results do not say how large the corpus was."""
    total = results.get("corpus_utterances")
    return f"{results['utterances']:,}{f' of {total:,}' if total else ''} utterances"


def describe(results: dict[str, Any]) -> str:
    lines = [
        f"{coverage(results)}, {results['reference_phones']:,} reference phones",
        ", ".join(f"{results[kind]:,} {kind}" for kind in ERROR_KINDS),
    ]
    if results["frame_accuracy"] is not None:
        lines.append(
            f"frame accuracy {results['frame_accuracy']:.2f}%, "
            f"top-3 {results['top3_accuracy']:.2f}%, loss {results['loss']:.3f}"
        )
    if None not in (boundaries := results["boundary_accuracy"]).values():
        shares = ", ".join(f"{share:.1f}% within {ms[:-2]} ms" for ms, share in boundaries.items())
        lines.append(f"phone boundaries, given the phones: {shares}")
    if guessed := results.get("guessed_words"):
        lines.append(f"{guessed:,} reference words were not in the dictionary")
    if unseen := results.get("unseen_phones"):
        counts = ", ".join(f"{phone} ({count})" for phone, count in unseen.items())
        lines.append(f"errors, as the model has no such phones: {counts}")
    if short := results["too_short_for_ctc"]:
        lines.append(f"{len(short)} too short for CTC, scored without a loss: {', '.join(short)}")
    decoder = results["decoder"]
    weights = [f"{k} {decoder[k]:g}" for k in ("lm_weight", "insertion_penalty") if k in decoder]
    members = results.get("overrides", {}).get("ensemble")
    source = f"an ensemble of {members}" if members else f"seed {results['seed']}"
    lines.append(", ".join([f"{decoder['kind']} decoder", *weights, source]))
    lines += [f"Non-standard: {note}" for note in results["notes"]]
    return "\n  ".join([format_headline(results), *lines])


def write_transcripts(
    folder: Path, outcomes: Sequence[ScoredUtterance], optional: str | None
) -> None:
    """`optional` is the reference symbol that may be left out, if there is one."""
    references = (trn_line(o.score.reference, o.utterance.id, optional) for o in outcomes)
    hypotheses = (trn_line(o.score.hypothesis, o.utterance.id) for o in outcomes)
    write_text(folder / "ref.trn", "".join(references))
    write_text(folder / "hyp.trn", "".join(hypotheses))
