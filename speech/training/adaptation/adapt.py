"""`adapt` fine-tunes a model on corrected Praat TextGrids, and reports whether that helped.

The *base model* is the model before fine-tuning. A model's *error* is the distance from the
boundaries that it aligns to those in the TextGrids.
"""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speech.data.corpora.sources import refuse_writing_into
from speech.devices import choose_device
from speech.errors import AlignmentError, CorpusError, require, setting, translate_os_errors
from speech.files import expand_path
from speech.logs import console_log
from speech.model.run_folder import RunFolder
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.training.adaptation.corrections import (
    Correction,
    check_words_can_be_read,
    group_by_audio,
    keep_learnable,
    read_corrections,
)
from speech.training.adaptation.fine_tuner import Candidate, FineTuner
from speech.training.adaptation.fit import find_misfits
from speech.training.adaptation.verdict import (
    MIN_GROUP_COUNT,
    BoundaryError,
    ErrorsByCorrection,
    Gain,
    Verdict,
    estimate_gain,
    measure_errors,
    summarise_errors,
)

# Each of two folds trains on half of the speech, so together they cost one full training.
_FOLD_COUNT = 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns.

    Each utterance's errors after adapting are those of a model that learnt from the other half of
    the utterances. The saved model learnt from all of them.

    Attributes:
        folder: The run folder of the adapted model.
        held_out: The utterances on which the errors were measured, which are all that were used.
            Each is the path of its audio file, and its start time if it is a part of that file.
        before: The error of the base model's words, or None if it lacks the dictionary's phones.
        after: The error of the words after adapting.
        phones_before, phones_after: The same for phones. They are None without corrected phones.
        gain: The mean rise in a file's percentage of boundaries within 20 ms. It is None if
            `before` is None.
        left_out: The recordings that were not used because their TextGrids do not fit them, each
            with the reason.
    """

    folder: Path
    held_out: list[str]
    before: BoundaryError | None
    after: BoundaryError
    phones_before: BoundaryError | None
    phones_after: BoundaryError | None
    gain: Gain | None
    left_out: dict[Path, str]

    @property
    def gained(self) -> bool:
        """Whether the estimated gain is above zero. `verdict` says whether that may be chance."""
        return self.gain is None or self.gain.estimate > 0

    @property
    def verdict(self) -> Verdict:
        """How the adapted model compares with the base model: "better", "worse" or "unclear".

        If the base model cannot align the words at all, the adapted model counts as better.
        """
        return "better" if self.gain is None else self.gain.verdict


def adapt(
    checkpoint: str | Path,
    corrections: str | Path,
    out: str | Path,
    *,
    dictionary: str | Path | None = None,
    language: str | None = None,
    device: str = "auto",
    plugins: Iterable[str | Path] = (),
) -> Adaptation:
    """Fine-tune a model on corrected TextGrids, so that it aligns as their author would.

    Args:
        checkpoint: The base model: a checkpoint, a run folder or a pretrained model's name.
        corrections: A folder of recordings and their TextGrids.
        out: The run folder to create for the adapted model.
        dictionary: A pronunciation dictionary.
        language: The language of the words, as in `Recognizer.align`. The adapted model has that
            language's phones, and remembers it.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Python files that define the base model's network or head.
    """
    corrections_folder = expand_path(corrections).resolve()
    out_folder = RunFolder(expand_path(out).absolute())
    refuse_writing_into(corrections_folder, out_folder.path, setting("out"))
    require(
        not out_folder.has_checkpoint,
        f"{out}: already holds a run. Choose another {setting('out')}.",
    )
    require(
        Path(checkpoint).suffix.lower() != ".onnx",
        f"{checkpoint}: an exported file cannot learn. Name its checkpoint.",
    )
    import_plugins(plugins)

    with (
        translate_os_errors(),
        preserve_random_states(),
        console_log(),
        tempfile.TemporaryDirectory() as temporary_folder,
    ):
        # 1. Load the base model, and read the corrections that fit their audio.
        feature_folder = Path(temporary_folder, "features")
        fine_tuner = FineTuner(
            checkpoint,
            corrections_folder,
            dictionary,
            language,
            choose_device(device),
            feature_folder,
        )
        all_corrections, left_out = _read_fitting_corrections(corrections_folder, fine_tuner)

        # 2. Cross-validate, and find the candidate with the lowest held-out error. A candidate is
        # a number of epochs, and whether to move boundaries to spectral changes.
        logger.info("Learning from each half of %d utterances in turn", len(all_corrections))
        groups = _group_utterances(all_corrections)
        errors_before = _measure_base_model(fine_tuner, all_corrections)
        errors_by_candidate = fine_tuner.cross_validate(_split_into_folds(groups))
        best_candidate = _choose_candidate(errors_by_candidate, corrections_folder)

        # 3. Start again from the base model, and train for that long on all the corrections.
        logger.info(
            "Learning from all %d, for %d epochs", len(all_corrections), best_candidate.epochs
        )
        final_folder = RunFolder(Path(temporary_folder, "final"))
        fine_tuner.train(all_corrections, best_candidate, final_folder)

        # 4. Write to `out` only now, so that a stopped adaptation leaves no unfinished run there.
        with out_folder.lock():
            out_folder.require_unused()
            shutil.copytree(final_folder.path, out_folder.path, dirs_exist_ok=True)

    errors_after = errors_by_candidate[best_candidate]
    word_error_after = summarise_errors(errors_after.values(), ["words"])
    assert word_error_after is not None
    return Adaptation(
        folder=out_folder.path,
        held_out=[correction.utterance.place for correction in all_corrections],
        before=summarise_errors(errors_before.values(), ["words"]),
        after=word_error_after,
        phones_before=summarise_errors(errors_before.values(), ["phones"]),
        phones_after=summarise_errors(errors_after.values(), ["phones"]),
        gain=estimate_gain(groups, errors_before, errors_after) if errors_before else None,
        left_out=left_out,
    )


def _read_fitting_corrections(
    folder: Path, fine_tuner: FineTuner
) -> tuple[list[Correction], dict[Path, str]]:
    """Return the corrections that fit their audio, and the other recordings with the reasons."""
    corrections, left_out = read_corrections(folder)
    if fine_tuner.lexicon.maps_phones:
        check_words_can_be_read(corrections, fine_tuner.lexicon)
    left_out |= find_misfits(corrections, fine_tuner.base_model, fine_tuner.lexicon)
    for audio, reason in sorted(left_out.items()):
        logger.warning("%s: left out, because %s.", audio, reason)

    corrections = [each for each in corrections if each.utterance.audio not in left_out]
    if len(corrections) < _FOLD_COUNT and left_out:
        raise CorpusError(
            f"{folder}: fewer than two utterances are left. Check that each TextGrid has the name "
            "of its own recording, and that the audio was not cut after it was labelled."
        )
    corrections = keep_learnable(corrections, fine_tuner.base_model, fine_tuner.lexicon)
    if len(corrections) < _FOLD_COUNT:
        raise CorpusError(
            f"{folder}: holds fewer than two usable utterances, so none can be held out. Add more."
        )
    return corrections, left_out


def _group_utterances(corrections: Sequence[Correction]) -> list[list[Correction]]:
    """Return the utterances of each recording. With few recordings, each utterance stands alone."""
    corrections_by_audio = group_by_audio(corrections)
    if len(corrections_by_audio) < MIN_GROUP_COUNT:
        return [[correction] for correction in corrections]
    return list(corrections_by_audio.values())


def _split_into_folds(groups: Sequence[Sequence[Correction]]) -> list[list[Correction]]:
    """Deal the groups to the folds in turn, and return each fold's utterances."""
    return [
        [correction for corrections in groups[fold::_FOLD_COUNT] for correction in corrections]
        for fold in range(_FOLD_COUNT)
    ]


def _measure_base_model(
    fine_tuner: FineTuner, corrections: Sequence[Correction]
) -> ErrorsByCorrection:
    """Return the base model's errors. They are empty if it lacks phones of the words."""
    try:
        return measure_errors(fine_tuner.base_model, corrections, fine_tuner.lexicon)
    except AlignmentError:
        return {}


def _choose_candidate(
    errors_by_candidate: Mapping[Candidate, ErrorsByCorrection], corrections_folder: Path
) -> Candidate:
    """Return the candidate with the lowest error over the boundaries of all words and phones."""
    all_errors = [each for errors in errors_by_candidate.values() for each in errors.values()]
    has_aligned_words = any(utterance_errors.words for utterance_errors in all_errors)
    require(has_aligned_words, f"{corrections_folder}: none of its words could be aligned.")
    summaries = {
        candidate: summary
        for candidate, errors in errors_by_candidate.items()
        if (summary := summarise_errors(errors.values()))
    }
    return min(summaries, key=summaries.__getitem__)
