"""`adapt` fine-tunes a model on corrected Praat TextGrids, and reports whether that helped.

The *base model* is the model before fine-tuning. A model's *error* is the distance from the word
boundaries that it aligns to those in the TextGrids.
"""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speech.data.corpora.sources import refuse_writing_into
from speech.devices import choose_device
from speech.errors import AlignmentError, require, setting, translate_os_errors
from speech.files import expand_path
from speech.logs import console_log
from speech.model.run_folder import RunFolder
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.training.adaptation.corrections import (
    Correction,
    EdgeError,
    measure_edge_error,
    read_corrections,
)
from speech.training.adaptation.fine_tuner import FineTuner

_HOLD_OUT_EVERY = 5  # Every fifth recording is held out.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns.

    Attributes:
        folder: The run folder of the adapted model.
        held_out: The utterances on which the errors were measured. Each is given as the path of its
            audio file, followed by its start time if it is only a part of that file.
        before: The base model's error, or None if that model lacks the dictionary's phones.
        after: The error after training on the other utterances. It is slightly optimistic, because
            the held-out utterances also chose the number of epochs.
    """

    folder: Path
    held_out: list[str]
    before: EdgeError | None
    after: EdgeError

    @property
    def gained(self) -> bool:
        """Whether adapting lowered the mean square root of the word boundary errors."""
        return self.before is None or self.after.mean_root < self.before.mean_root


def adapt(
    checkpoint: str | Path,
    corrections: str | Path,
    out: str | Path,
    *,
    dictionary: str | Path | None = None,
    device: str = "auto",
    plugins: Iterable[str | Path] = (),
) -> Adaptation:
    """Fine-tune a model on corrected TextGrids, so that it aligns as their author would.

    Args:
        checkpoint: The base model: a checkpoint, a run folder or a pretrained model's name.
        corrections: A folder of recordings and their TextGrids.
        out: The run folder to create for the adapted model.
        dictionary: A pronunciation dictionary. Without one, the words must be English.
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
        # 1. Load the base model, read the corrections, and hold some of them out.
        feature_folder = Path(temporary_folder, "features")
        fine_tuner = FineTuner(
            checkpoint, corrections_folder, dictionary, choose_device(device), feature_folder
        )
        all_corrections = read_corrections(corrections_folder)
        held_out = _choose_held_out(all_corrections)
        remaining = [correction for correction in all_corrections if correction not in held_out]

        # 2. Train on the remaining ones, and find the candidate with the lowest held-out error. A
        # candidate is a number of epochs, and whether to move boundaries to spectral changes.
        logger.info(
            "Learning from %d utterances, and measuring on %d", len(remaining), len(held_out)
        )
        error_before = _measure_base_model(fine_tuner, held_out)
        errors = fine_tuner.measure_candidates(remaining, held_out)
        best_candidate = min(errors, key=lambda candidate: errors[candidate])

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

    held_out_places = [correction.utterance.place for correction in held_out]
    return Adaptation(out_folder.path, held_out_places, error_before, errors[best_candidate])


def _choose_held_out(corrections: Sequence[Correction]) -> list[Correction]:
    """Return the utterances of every fifth recording, counting back from the last.

    With fewer than five recordings, return every fifth utterance instead.
    """
    recordings = sorted({correction.utterance.audio for correction in corrections})
    if len(recordings) < _HOLD_OUT_EVERY:
        return list(corrections[::-_HOLD_OUT_EVERY])
    held_out_audio = recordings[::-_HOLD_OUT_EVERY]
    return [
        correction for correction in corrections if correction.utterance.audio in held_out_audio
    ]


def _measure_base_model(fine_tuner: FineTuner, held_out: Sequence[Correction]) -> EdgeError | None:
    """Return the base model's error, or None if it lacks phones that the dictionary uses."""
    try:
        return measure_edge_error(fine_tuner.base_model, held_out, fine_tuner.lexicon)
    except AlignmentError:
        return None
