"""The checked form of conf/train.yaml and conf/evaluate.yaml."""

from dataclasses import dataclass, field
from typing import Any, Literal

from speech.data.augment import AugmentSettings
from speech.data.sources import DataSettings
from speech.errors import require, require_positive
from speech.evaluation.decoder import DecoderSettings
from speech.evaluation.scoring import Protocol
from speech.features import FeatureSettings
from speech.training.objective import Objective
from speech.training.optimizer import OptimizerSettings
from speech.training.timit import TrainerSettings


@dataclass(frozen=True)
class TrainConfig:
    model: dict[str, Any]
    data: DataSettings
    features: FeatureSettings
    augment: AugmentSettings
    loss: Objective
    optimizer: OptimizerSettings
    decoder: DecoderSettings
    trainer: TrainerSettings
    seed: int = 1
    protocol: Protocol = "kaldi"
    resume: str | None = None
    init_from: str | None = None
    plugins: tuple[str, ...] = ()
    callbacks: dict[str, Any] = field(default_factory=dict)
    report: bool = True
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, f"seed must be from 0 to 2**32 - 1, not {self.seed}")
        require("name" in self.model, "model.name is missing: the YAML must name its factory.")
        for key in ("input_dim", "output_dim"):
            require(key not in self.model, f"model.{key} follows from the features and the loss.")
        self.decoder.kind_for(self.loss.layout)
        for key in ("crop_frames", "cutmix_probability"):
            fits = self.loss.kind == "frame" or not getattr(self.augment, key)
            require(fits, f"augment.{key} needs loss=frame. Set augment.{key}=0.")
        can_warp = self.features.kind != "wav2vec2"
        require(can_warp or not self.augment.vtlp, "augment.vtlp needs features=fbank or mfcc.")
        for name, options in self.callbacks.items():
            example = f"callbacks.{name} must hold its arguments, as in +callbacks.{name}={{}}"
            require(isinstance(options, dict | None), example)


@dataclass(frozen=True)
class EvaluationData:
    root: str | None = None
    skip_damaged: bool | None = None
    cache_dir: str = "data/cache"


@dataclass(frozen=True)
class DecoderChanges:
    kind: Literal["auto", "greedy", "viterbi", "beam"] | None = None
    lm_weight: float | None = None
    insertion_penalty: float | None = None
    prior_scale: float | None = None
    beam_size: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class EvaluateConfig:
    checkpoint: str | None = None
    split: Literal["test", "dev", "test_full"] = "test"
    protocol: Protocol = "kaldi"
    batch_size: int = 16
    device: str = "auto"
    plugins: tuple[str, ...] = ()
    encoder: str | None = None
    report: bool = True
    decoder: DecoderChanges = field(default_factory=DecoderChanges)
    data: EvaluationData = field(default_factory=EvaluationData)

    def __post_init__(self) -> None:
        require(bool(self.checkpoint), "Say what to evaluate: checkpoint=FILE_OR_RUN_DIR")
        require_positive(batch_size=self.batch_size)
