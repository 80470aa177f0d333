"""An ensemble: several models that act as one, by averaging their frame posteriors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speech.errors import CheckpointError
from speech.model.model import Model


@dataclass
class Ensemble(Model):
    """A model whose posteriors are the mean of the posteriors of its members.

    The fields that it inherits, such as the extractor and the decoder, are its first member's.
    """

    members: Sequence[Model] = ()

    @classmethod
    def from_models(cls, models: Mapping[Path, Model]) -> "Ensemble":
        """Return the ensemble of `models`, which maps each checkpoint's path to its model.

        Raise CheckpointError if their posteriors cannot be averaged.
        """
        first_path, first_model = next(iter(models.items()))
        for path, model in models.items():
            head_has_weights = len(list(model.head.parameters())) > 0  # As an RNN-T's head has.
            if head_has_weights:
                raise CheckpointError(
                    f"{path}: its {model.head.record['name']} head decodes with weights of its "
                    "own, so there are no frame posteriors to average. Score it alone."
                )
            differences = _list_differences(model, first_model)
            if differences:
                raise CheckpointError(
                    f"{path}: differs from {first_path} in its {' and '.join(differences)}, so "
                    "their posteriors cannot be averaged. Score them apart."
                )
        return cls(**vars(first_model), members=list(models.values()))

    @property
    def parameter_count(self) -> int:
        """The number of weights in all members together."""
        return sum(member.parameter_count for member in self.members)

    def log_probs(self, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the log of the members' mean probabilities, (frames, outputs), per utterance."""
        by_member = [member.log_probs(features) for member in self.members]
        by_utterance = zip(*by_member, strict=True)
        log_member_count = np.log(len(self.members), dtype=np.float32)
        return [np.logaddexp.reduce(log_probs) - log_member_count for log_probs in by_utterance]


def _list_differences(model: Model, reference: Model) -> list[str]:
    """Return the names of the properties that members must share, and these two models do not."""
    properties = _get_shared_properties(model)
    reference_properties = _get_shared_properties(reference)
    return [name for name in properties if properties[name] != reference_properties[name]]


def _get_shared_properties(model: Model) -> dict[str, Any]:
    """Return what all members must have in common, under the names that an error message uses."""
    return {
        "phones": model.inventory.phones,
        "outputs": (model.head.width, model.head.output_names()),
        "features": model.extractor.identity,
        "frame rate": model.grid.hop,
    }
