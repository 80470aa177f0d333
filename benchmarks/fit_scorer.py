"""Fit a model's pronunciation scorer: python -m benchmarks.fit_scorer CHECKPOINT SPEECHOCEAN762 OUT

It is fitted on the corpus's dev speakers, whom the model must not have heard.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.learners import Reading, read_split
from speech.audio.recording import Recording
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.pronunciation.assessment import observe
from speech.inference.pronunciation.scorer import Observed, Scorer, features, scores
from speech.inference.windows import Windows
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.text.inventory import Symbols
from speech.text.lexicon import Lexicon

_NETWORKS, _HIDDEN, _EPOCHS, _BATCH, _FOLDS = 8, 32, 12, 256, 5
_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.1, 0.3

Example = tuple[Observed, np.ndarray]


def example(model: AcousticModel, reading: Reading, lexicon: Lexicon) -> Example:
    """With the experts' scores of the phones that were spoken."""
    aligner = Aligner(Windows(model, Recording(reading.utterance.audio)))
    with aligner.aligned(reading.prompt, lexicon, Symbols(model.inventory)) as aligned:
        observed = observe(aligned)[1]
    return observed, np.array(
        [s for word in np.unique(observed.words) for s in reading.scores[word]]
    )


def fit(examples: list[Example]) -> Scorer:
    inputs = np.concatenate([features(observed) for observed, _ in examples])
    mean, deviation = inputs.mean(0), inputs.std(0) + 0.1
    rows = torch.from_numpy((inputs - mean) / deviation)
    wanted = torch.from_numpy(np.concatenate([own for _, own in examples])).float()
    torch.manual_seed(0)
    weights = {
        "first": torch.randn(_NETWORKS, rows.shape[1], _HIDDEN) * 0.5 / rows.shape[1] ** 0.5,
        "first_bias": torch.zeros(_NETWORKS, 1, _HIDDEN),
        "last": torch.randn(_NETWORKS, _HIDDEN, 1) * 0.1,
        "last_bias": wanted.mean().logit().expand(_NETWORKS, 1, 1).clone(),
    }
    optimizer = torch.optim.AdamW([w.requires_grad_() for w in weights.values()], weight_decay=0.3)
    batches = [own for _ in range(_EPOCHS) for own in torch.randperm(len(rows)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, len(batches))
    for batch in batches:
        hidden = functional.dropout(rows[batch], _INPUT_DROPOUT) @ weights["first"]
        hidden = functional.dropout((hidden + weights["first_bias"]).relu(), _HIDDEN_DROPOUT)
        logits = (hidden @ weights["last"] + weights["last_bias"])[..., 0]
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(
            logits, wanted[batch].expand_as(logits)
        ).backward()
        optimizer.step()
        schedule.step()
    return {"mean": mean, "deviation": deviation} | {
        k: w.detach().numpy() for k, w in weights.items()
    }


def held_out_correlation(examples: list[Example], speakers: list[str]) -> float:
    """Each speaker is scored by a fit to others."""
    folds = np.unique(speakers, return_inverse=True)[1] % _FOLDS
    scorers = [
        fit([own for own, fold in zip(examples, folds, strict=True) if fold != left_out])
        for left_out in range(_FOLDS)
    ]
    ours = [scores(own, scorers[fold]) for (own, _), fold in zip(examples, folds, strict=True)]
    return np.corrcoef(np.concatenate(ours), np.concatenate([own for _, own in examples]))[0, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "root", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    readings, lexicon = read_split(options.root, "dev")
    checkpoint, model = load_checkpoint(options.checkpoint), ModelSource(options.checkpoint).load()
    found = {reading.utterance: example(model, reading, lexicon) for reading in readings}
    found = {utterance: own for utterance, own in found.items() if len(own[1])}
    examples, speakers = [*found.values()], [utterance.speaker for utterance in found]
    if heard := {*speakers} & {*checkpoint["run"]["corpus"]["train_speakers"]}:
        parser.error(f"the model has heard {len(heard)} of these speakers. Train it without them.")
    print(
        f"Correlation on speakers that are left out: {held_out_correlation(examples, speakers):.3f}"
    )
    scorer = {key: torch.from_numpy(array) for key, array in fit(examples).items()}
    save_checkpoint({**checkpoint, "scorer": scorer}, options.out)


if __name__ == "__main__":
    main()
