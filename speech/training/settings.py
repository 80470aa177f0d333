"""The settings of a run, each beside its only default. The files in conf/ depart from these."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from speech.data.corpora.settings import DataSettings
from speech.data.settings import AugmentSettings
from speech.errors import (
    require,
    require_at_most,
    require_fraction,
    require_non_negative,
    require_positive,
)
from speech.evaluation.settings import INCIDENTAL_SETTINGS, EvaluateConfig, ScoringProtocol
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.search.settings import DecoderSettings

# Every loss has these. A head is given those of the last three that it takes, and any others.
LOSS_DEFAULTS = {
    "kind": "frame",  # a registered head
    "phones": 61,  # With TIMIT's labels: 61, 48 or 39. Scoring always folds to 39.
    "states": 1,  # Classes for each phone, which share its time equally.
    "label_smoothing": 0.1,
    "ctc_weight": 0.3,  # CTC's share of a joint, transducer or attention loss.
}


@dataclass(frozen=True)
class OptimizerSettings:
    name: Literal["adamw", "adam", "rmsprop", "sgd"] = "adamw"
    lr: float = 2e-3
    weight_decay: float = 0.05  # Not on biases or normalisation gains.
    momentum: float = 0.9  # Adam's first beta.
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    warmup_epochs: float = 1.0
    final_lr_ratio: float = 0.02  # Where the cosine ends.
    plateau_patience: int = 1  # Halve the rate after this many evaluations with no better score.

    def __post_init__(self) -> None:
        require_positive(lr=self.lr, plateau_patience=self.plateau_patience)
        require_non_negative(weight_decay=self.weight_decay, warmup_epochs=self.warmup_epochs)
        require_fraction(momentum=self.momentum)
        require(0 <= self.final_lr_ratio <= 1, "final_lr_ratio must be from 0 to 1")


@dataclass(frozen=True)
class RealignSettings:
    """For a frame loss on a corpus without phone times."""

    rounds: int = 24  # Of the flat start, before the first step.
    gaussians: Literal[1, 2, 4, 8, 16, 32] = 8  # For each state of each phone, by the last round.
    every_epochs: int = 5  # Align again this often, with the network's help,
    sharpen: bool = False  # and then move each boundary to the fastest change of spectrum nearby.

    def __post_init__(self) -> None:
        require_positive(rounds=self.rounds, every_epochs=self.every_epochs)
        require_at_most(1000, rounds=self.rounds)


@dataclass(frozen=True)
class LoopSettings:
    """What TIMITTrainer itself acts on."""

    max_epochs: int = 20  # The learning-rate schedule spans these.
    max_steps: int | None = None  # Stop here, without changing the schedule.
    accumulate: int = 1  # A step's batch goes through the network in this many parts.
    clip_norm: float | None = 5.0
    # `auto` is bfloat16 where the hardware has it. Else float16 on a GPU, and float32 on a CPU.
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False  # Repeatable GPU algorithms. The CPU is always repeatable.
    data_parallel: bool = False
    max_skipped_steps: int = 10  # Stop after this many non-finite steps in a row.

    def __post_init__(self) -> None:
        numbers = {key: value for key, value in vars(self).items() if type(value) in (int, float)}
        require_fraction(ema_decay=numbers.pop("ema_decay", 0))
        require_positive(**numbers)


@dataclass(frozen=True)
class TrainerSettings(LoopSettings):
    """With those from which a run makes its batches and callbacks."""

    batch_size: int = 4  # Utterances in a part, over all devices. With crops, that much audio.
    batch_seconds: float | None = None  # In its place: at most this much audio, with padding.
    ema_decay: float = 0.99  # Evaluate and save a moving average of the weights. 0 turns it off.
    device: str = "auto"  # auto, cpu, cuda or cuda:N
    eval_every_epochs: int = 1
    eval_every_steps: int | None = None
    eval_batch_size: int = EvaluateConfig.batch_size
    patience: int | None = None  # Stop after this many evaluations with no better dev score.
    save_every_steps: int | None = None  # last.pt is also saved after each epoch,
    save_every_minutes: float = 5.0  # and this often.
    monitor_every_steps: int | None = None  # Record the RMS of every parameter and gradient.


@dataclass(frozen=True)
class TrainConfig:
    model: dict[str, Any] = field(default_factory=dict)  # A network's `name`, and its options.
    data: DataSettings = field(default_factory=DataSettings)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    loss: dict[str, Any] = field(default_factory=LOSS_DEFAULTS.copy)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    realign: RealignSettings = field(default_factory=RealignSettings)
    seed: int = 1
    protocol: ScoringProtocol = EvaluateConfig.protocol  # How dev is scored.
    resume: str | None = None  # A run folder to go on with.
    init_from: str | None = None  # A checkpoint whose model a new run carries on.
    plugins: tuple[str, ...] = ()  # Python files that define networks, heads or callbacks.
    callbacks: dict[str, Any] = field(default_factory=dict)  # Registered ones, with arguments.
    report: bool = True  # Write report.html at the end.
    tensorboard: bool = False
    overrides: tuple[str, ...] = field(default=(), compare=False)  # as typed, for config.yaml

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, f"seed must be from 0 to 2**32 - 1, not {self.seed}")
        require("name" in self.model, "model has no name: its YAML must name its factory.")
        for key in ("input_dim", "output_dim"):
            require(key not in self.model, f"The network's {key} follows from the other settings.")
        phones = self.loss.get("phones", LOSS_DEFAULTS["phones"])
        require(phones in (61, 48, 39), f"loss.phones must be one of 61, 48, 39, not {phones!r}")
        can_warp = self.features.kind != "wav2vec2"
        require(can_warp or not self.augment.vtlp, "augment.vtlp needs features=fbank or mfcc.")
        for name, options in self.callbacks.items():
            example = f"The callback {name} must have a dict of its arguments, if only {{}}."
            require(isinstance(options, dict | None), example)

    def record(self) -> dict[str, Any]:
        """As checkpoints and results hold it."""
        values = {**asdict(self), "resume": None}
        del values["overrides"]
        return values


# What train.py calls the settings that other commands name differently.
SETTING_NAMES = {
    "data": "data",
    "dictionary": "data.dictionary",
    "encoder": "features.encoder",
    "phones": "data.phones",
    "plugins": "plugins",
    "tier": "data.tier",
}
# The corpus and the encoder may move, as both are checked against the checkpoint's record.
CHANGEABLE_ON_RESUME = INCIDENTAL_SETTINGS | {
    "data.source",
    "features.encoder",
    "finetune.gradient_checkpointing",
    "model.backend",
    "trainer.max_steps",
}
