"""The settings of an evaluation. None takes what the checkpoint has."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from speech.data.corpora.settings import DataSettings
from speech.errors import require, require_positive

ScoringProtocol = Literal["kaldi", "merged_silence", "optional_silence", "no_silence", "dictionary"]

# In a run's record: where things are, and how it is watched or saved. None changes what it learns.
INCIDENTAL_SETTINGS = {
    "data.dictionary", "data.phones",  # What they hold shows in the corpus's fingerprints.
    "data.root", "data.cache_dir", "plugins", "report", "tensorboard", "trainer.device",
    "trainer.data_parallel", "trainer.eval_batch_size", "trainer.save_every_steps",
    "trainer.save_every_minutes", "trainer.monitor_every_steps", "augment.sound_folder",
}  # fmt: skip


def normalise_setting_key(key: str) -> str:
    """The root of any corpus counts as `data.root`."""
    return re.sub(r"^data\.others\..+\.root$", "data.root", key)


@dataclass(frozen=True)
class EvaluationData:
    source: str | None = None  # The format of `root`, if its files leave that open.
    root: str | None = None
    skip_damaged: bool | None = None
    dictionary: str | None = None
    cache_dir: str | None = DataSettings.cache_dir


@dataclass(frozen=True)
class DecoderChanges:
    kind: str | None = None  # Another one than in training is tuned on dev first.
    lm_weight: float | None = None
    insertion_penalty: float | None = None
    prior_scale: float | None = None
    beam_size: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class EvaluateConfig:
    # A checkpoint file, or a run folder for its best one. A list of them is an ensemble.
    checkpoint: str | tuple[str, ...] | None = None
    split: Literal["test", "dev", "test_full", "all"] = "test"  # `all` does not split the corpus.
    protocol: ScoringProtocol = "kaldi"
    batch_size: int = 16
    device: str = "auto"
    plugins: tuple[str, ...] = ()
    encoder: str | None = None  # Where the pretrained encoder is now, if it has moved.
    report: bool = True
    decoder: DecoderChanges = field(default_factory=DecoderChanges)
    data: EvaluationData = field(default_factory=EvaluationData)

    def __post_init__(self) -> None:
        require(bool(self.checkpoint), "Say what to evaluate: checkpoint=FILE_OR_RUN_DIR")
        require_positive(batch_size=self.batch_size)

    @property
    def checkpoints(self) -> tuple[str, ...]:
        return (self.checkpoint,) if isinstance(self.checkpoint, str) else self.checkpoint or ()
