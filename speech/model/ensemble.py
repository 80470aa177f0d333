"""Several models as one, whose frame posteriors are the mean of theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speech.errors import CheckpointError
from speech.model.model import Model


@dataclass
class Ensemble(Model):
    """All but `log_probs` is the first member's."""

    members: Sequence[Model] = ()

    @classmethod
    def of(cls, models: Mapping[Path, Model]) -> "Ensemble":
        (first_path, first), expected = next(iter(models.items())), None
        for path, model in models.items():
            if any(True for _ in model.head.parameters()):
                raise CheckpointError(
                    f"{path}: its {model.head.record['name']} head decodes with weights of its "
                    "own, so there are no frame posteriors to average. Score it alone."
                )
            found = _what_must_match(model)
            expected = expected or found
            if differing := [name for name in found if found[name] != expected[name]]:
                raise CheckpointError(
                    f"{path}: differs from {first_path} in its {' and '.join(differing)}, so "
                    "their posteriors cannot be averaged. Score them apart."
                )
        return cls(**vars(first), members=list(models.values()))

    @property
    def parameter_count(self) -> int:
        return sum(member.parameter_count for member in self.members)

    def log_probs(self, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        each = zip(*(member.log_probs(features) for member in self.members), strict=True)
        return [np.logaddexp.reduce(own) - np.log(len(own), dtype=np.float32) for own in each]


def _what_must_match(model: Model) -> dict[str, Any]:
    return {
        "phones": model.inventory.phones,
        "outputs": (model.head.width, model.head.output_names()),
        "features": model.extractor.identity,
        "frame rate": model.grid.hop,
    }
