"""Fit a model's pronunciation scorer: python -m benchmarks.fit_scorer CHECKPOINT SPEECHOCEAN762 OUT

It is fitted on the corpus's dev speakers, whom the model must not have heard.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.learners import Reading, read_split
from speech.audio.recording import Recording
from speech.data.corpora.formats.speechocean import ScoredWord
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.score import observe_phones
from speech.inference.scorer import PhoneObservations, Scorer, compute_features, predict_scores
from speech.inference.windows import Windows
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.text.arpabet import CMUDICT_PHONES, VOWELS, remove_stress
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon

_NETWORKS, _HIDDEN, _EPOCHS, _BATCH, _FOLDS = 8, 32, 24, 256, 5
_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.1, 0.3
_GOOD = 0.7  # A reading with no phone under this is also given a wrong prompt.

Example = tuple[PhoneObservations, np.ndarray]


def example(model: AcousticModel, reading: Reading, lexicon: Lexicon) -> Example:
    """With the experts' scores of the phones that were spoken."""
    aligner = Aligner(Windows(model, Recording(reading.utterance.audio)))
    with aligner.open_alignment(reading.prompt, lexicon, OutputSymbols(model.inventory)) as aligned:
        observed = observe_phones(aligned)[1]
    return observed, np.array(
        [s for word in np.unique(observed.word_indices) for s in reading.scores[word]]
    )


def with_a_swap(words: list[ScoredWord], rng: np.random.Generator) -> list[ScoredWord]:
    """One phone of the prompt becomes another, and scores 0. The rest get no score.

    Good speakers seldom say a wholly wrong phone, so their own readings would teach a scorer to
    excuse one.
    """
    words = [word.model_copy(update={"scores": [np.nan] * len(word.scores)}) for word in words]
    word = words[rng.integers(len(words))]
    old = remove_stress(word.phones[at := int(rng.integers(len(word.phones)))])
    others = [p for p in CMUDICT_PHONES if p != old and (p in VOWELS) == (old in VOWELS)]
    word.phones, word.scores[at] = (
        [*word.phones[:at], rng.choice(others), *word.phones[at + 1 :]],
        0,
    )
    return words


def fit(examples: list[Example]) -> Scorer:
    inputs = np.concatenate([compute_features(observed) for observed, _ in examples])
    mean, deviation = inputs.mean(0), inputs.std(0) + 0.1
    rows = torch.from_numpy((inputs - mean) / deviation)
    wanted = torch.from_numpy(np.concatenate([own for _, own in examples])).float()
    rows, wanted = rows[wanted.isfinite()], wanted[wanted.isfinite()]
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


def on_speakers_left_out(examples: list[Example], speakers: list[str]) -> str:
    folds = np.unique(speakers, return_inverse=True)[1] % _FOLDS
    scorers = [
        fit([own for own, fold in zip(examples, folds, strict=True) if fold != left_out])
        for left_out in range(_FOLDS)
    ]
    found = [
        predict_scores(own, scorers[fold]) for (own, _), fold in zip(examples, folds, strict=True)
    ]
    ours, theirs = np.concatenate(found), np.concatenate([own for _, own in examples])
    is_real = np.concatenate([np.full(len(own), np.isfinite(own).all()) for _, own in examples])
    correlation = np.corrcoef(ours[is_real], theirs[is_real])[0, 1]
    swapped = np.median(ours[~is_real & (theirs == 0)])
    return f"correlation {correlation:.3f}, and a swapped phone's median score {swapped:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "root", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    readings, lexicon = read_split(options.root, "dev")
    checkpoint, model = load_checkpoint(options.checkpoint), ModelSource(options.checkpoint).load()
    swapped, others = read_split(
        options.root, "dev", partial(with_a_swap, rng=np.random.default_rng(0))
    )
    good = [
        new
        for new, old in zip(swapped, readings, strict=True)
        if min(map(min, old.scores)) >= _GOOD
    ]
    found = [(own.utterance.speaker, example(model, own, lexicon)) for own in readings]
    found += [(own.utterance.speaker, example(model, own, others)) for own in good]
    speakers, examples = map(list, zip(*(pair for pair in found if len(pair[1][1])), strict=True))
    if heard := {*speakers} & {*checkpoint["run"]["corpus"]["train_speakers"]}:
        parser.error(f"the model has heard {len(heard)} of these speakers. Train it without them.")
    print(f"On speakers that are left out: {on_speakers_left_out(examples, speakers)}")
    scorer = {key: torch.from_numpy(array) for key, array in fit(examples).items()}
    save_checkpoint({**checkpoint, "scorer": scorer}, options.out)


if __name__ == "__main__":
    main()
