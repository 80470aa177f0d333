"""The settings of a training run, each with its default.

The files in conf/ hold only what differs from these defaults. The `data`, `augment`, `features`
and `decoder` settings are in the settings.py of their own packages. This module imports no torch,
so that `--help` is quick.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from speech.data.corpora.settings import DataSettings
from speech.data.settings import AugmentSettings
from speech.decoding.settings import DecoderSettings
from speech.errors import (
    require,
    require_at_most,
    require_fraction,
    require_non_negative,
    require_positive,
)
from speech.evaluation.settings import INCIDENTAL_SETTINGS, EvaluateConfig, ScoringProtocol
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.plain_data import from_plain_data

MAX_FLAT_START_ROUNDS = 1000

# The `loss.` settings that every loss has. A loss's YAML file may add others for its head.
LOSS_DEFAULTS = {
    # The name of a registered head, which is the module that computes the loss.
    "kind": "frame",
    # How many phones to train on with TIMIT's labels: 61, 48 or 39. Scoring maps them to 39.
    "phones": 61,
    # The number of states of each phone. They divide the phone's duration equally.
    "states": 1,
    # The share of each target's probability that is spread over all classes.
    "label_smoothing": 0.1,
    # The weight of CTC in a joint (frame-level plus CTC), transducer (RNN-T) or attention loss.
    "ctc_weight": 0.3,
}


@dataclass(frozen=True)
class OptimizerSettings:
    """The `optimizer.` settings."""

    name: Literal["adamw", "adam", "rmsprop", "sgd"] = "adamw"
    # The peak learning rate, which is reached at the end of the warm-up.
    lr: float = 2e-3
    # Biases and normalisation gains have no weight decay.
    weight_decay: float = 0.05
    # The momentum of SGD and RMSprop, and the first beta of Adam.
    momentum: float = 0.9
    # What the learning rate does after the warm-up.
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    # The length of the linear warm-up. It takes at most half of the run.
    warmup_epochs: float = 1.0
    # The cosine schedule ends at this multiple of `lr`.
    final_lr_ratio: float = 0.02
    # The plateau schedule halves the rate after this many evaluations with no better phone error
    # rate (PER) on the dev split.
    plateau_patience: int = 1

    def __post_init__(self) -> None:
        require_positive(lr=self.lr, plateau_patience=self.plateau_patience)
        require_non_negative(weight_decay=self.weight_decay, warmup_epochs=self.warmup_epochs)
        require_fraction(momentum=self.momentum)
        require(0 <= self.final_lr_ratio <= 1, "final_lr_ratio must be from 0 to 1")


@dataclass(frozen=True)
class RealignSettings:
    """The `realign.` settings, for a frame-level loss on a corpus without phone boundaries.

    An HMM-GMM finds the boundaries. It is trained from a flat start: phones of equal duration.
    """

    # The rounds of Viterbi training of the flat-start HMM-GMM, before the first step.
    rounds: int = 24
    # The number of Gaussians that each HMM state has by the last round.
    gaussians: Literal[1, 2, 4, 8, 16, 32] = 8
    # The epochs between realignments, which combine the GMMs' scores with the network's posteriors.
    every_epochs: int = 5
    # After each realignment, move each boundary to the fastest spectral change near it.
    sharpen: bool = False

    def __post_init__(self) -> None:
        require_positive(rounds=self.rounds, every_epochs=self.every_epochs)
        require_at_most(MAX_FLAT_START_ROUNDS, rounds=self.rounds)


@dataclass(frozen=True)
class LoopSettings:
    """Those `trainer.` settings that TIMITTrainer itself uses."""

    # The length of the run, which the learning-rate schedule spans.
    max_epochs: int = 20
    # Stop at this step, without changing the schedule.
    max_steps: int | None = None
    # Gradient accumulation: the number of micro-batches (forward and backward passes) in one step.
    accumulate: int = 1
    # The gradient is scaled down to this norm if it is larger. None turns clipping off.
    clip_norm: float | None = 5.0
    # `auto` is bfloat16 where the hardware has it, and else float16 on a GPU and float32 on a CPU.
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    # Use repeatable GPU algorithms. Training on a CPU is always repeatable.
    deterministic: bool = False
    # Use all GPUs from one process, with DataParallel.
    data_parallel: bool = False
    # End the run after this many steps in a row with a non-finite loss or gradient.
    max_skipped_steps: int = 10

    def __post_init__(self) -> None:
        require_positive(
            max_epochs=self.max_epochs,
            max_steps=self.max_steps,
            accumulate=self.accumulate,
            clip_norm=self.clip_norm,
            max_skipped_steps=self.max_skipped_steps,
        )

    def with_changes(self, changes: Mapping[str, Any]) -> "LoopSettings":
        """Return a checked copy with some fields replaced, for TIMITTrainer's keyword arguments."""
        values = {**vars(self), **changes}
        unsupported_names = _field_names(TrainerSettings) - _field_names(LoopSettings)
        refused_names = sorted(values.keys() & unsupported_names)
        require(
            not refused_names,
            f"TIMITTrainer does not act on {', '.join(refused_names)}. Use speech.train, or "
            "leave that to your DataLoader and callbacks.",
        )
        return from_plain_data(LoopSettings, values)


@dataclass(frozen=True)
class TrainerSettings(LoopSettings):
    """All `trainer.` settings: the loop's, and those for a run's batches and callbacks."""

    # The utterances in a micro-batch, over all devices. With random crops, a micro-batch holds
    # about as much audio as this many utterances.
    batch_size: int = 4
    # If set, a micro-batch instead holds at most this much audio, including its padding.
    batch_seconds: float | None = None
    # The decay of the exponential moving average (EMA) of the weights, which is what is evaluated
    # and saved. 0 turns the average off.
    ema_decay: float = 0.99
    # auto, cpu, cuda or cuda:N.
    device: str = "auto"
    # The intervals at which the dev split is scored. If both are set, both apply.
    eval_every_epochs: int = 1
    eval_every_steps: int | None = None
    # The utterances in a batch when the dev split is scored or the training set is realigned.
    eval_batch_size: int = EvaluateConfig.batch_size
    # Early stopping: end the run after this many evaluations with no better dev PER.
    patience: int | None = None
    # last.pt is saved after each epoch, and also at these two intervals.
    save_every_steps: int | None = None
    save_every_minutes: float = 5.0
    # The interval at which the root mean square of each parameter and of its gradient is logged.
    monitor_every_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(ema_decay=self.ema_decay)
        require_positive(
            batch_size=self.batch_size,
            batch_seconds=self.batch_seconds,
            eval_every_epochs=self.eval_every_epochs,
            eval_every_steps=self.eval_every_steps,
            eval_batch_size=self.eval_batch_size,
            patience=self.patience,
            save_every_steps=self.save_every_steps,
            save_every_minutes=self.save_every_minutes,
            monitor_every_steps=self.monitor_every_steps,
        )

    def to_loop_settings(self) -> LoopSettings:
        """Return the settings that TIMITTrainer takes."""
        return LoopSettings(**{name: getattr(self, name) for name in _field_names(LoopSettings)})


def _field_names(settings_class: type) -> set[str]:
    return {settings_field.name for settings_field in fields(settings_class)}


@dataclass(frozen=True)
class TrainConfig:
    """All settings of a run, as `load_config` returns them."""

    # The `name` of a registered network, and the arguments that it is built with.
    model: dict[str, Any] = field(default_factory=dict)
    data: DataSettings = field(default_factory=DataSettings)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    # The keys of LOSS_DEFAULTS, and any further arguments of the head.
    loss: dict[str, Any] = field(default_factory=LOSS_DEFAULTS.copy)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    realign: RealignSettings = field(default_factory=RealignSettings)
    # It decides the initial weights, the order of the batches, dropout and random augmentation.
    seed: int = 1
    # The scoring protocol of the dev PER. docs/evaluation.md describes the protocols.
    protocol: ScoringProtocol = EvaluateConfig.protocol
    # The folder of a run to continue.
    resume: str | None = None
    # Where a new run takes its weights from: a checkpoint, a run folder, or the name of a ready
    # model (a pretrained one that comes with this package).
    init_from: str | None = None
    # Python files that register networks, heads, callbacks or trainers.
    plugins: tuple[str, ...] = ()
    # The names of registered callbacks, each with a dict of its arguments.
    callbacks: dict[str, Any] = field(default_factory=dict)
    # Write report.html at the end of the run.
    report: bool = True
    # Also write each step's monitors (the loss and other logged numbers) for TensorBoard.
    tensorboard: bool = False
    # The command-line overrides as they were typed. Only config.yaml stores them.
    overrides: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, f"seed must be from 0 to 2**32 - 1, not {self.seed}")
        require("name" in self.model, "model has no name: its YAML must name its factory.")
        for key in ("input_dim", "output_dim"):
            require(key not in self.model, f"The network's {key} follows from the other settings.")
        phones = self.loss.get("phones", LOSS_DEFAULTS["phones"])
        require(phones in (61, 48, 39), f"loss.phones must be one of 61, 48, 39, not {phones!r}")
        if self.augment.vtlp:
            require(self.features.kind != "wav2vec2", "augment.vtlp needs features=fbank or mfcc.")
        for name, arguments in self.callbacks.items():
            require(
                isinstance(arguments, dict | None),
                f"The callback {name} must have a dict of its arguments, if only {{}}.",
            )

    def record(self) -> dict[str, Any]:
        """Return the settings as the plain data that checkpoints and results.json store."""
        values = {**asdict(self), "resume": None}
        del values["overrides"]
        return values


# Maps a setting's name in Python to the key that a user of train.py types. Error messages that
# several commands share look it up with `speech.errors.setting`.
SETTING_NAMES = {
    "data": "data",
    "dictionary": "data.dictionary",
    "encoder": "features.encoder",
    "language": "data.language",
    "phones": "data.phones",
    "plugins": "plugins",
    "tier": "data.tier",
}

# The settings that may take any new value when a run is resumed. INCIDENTAL_SETTINGS are those that
# do not change what a model learns, such as paths and intervals between saves. The corpus and the
# encoder may move, because their contents are checked against the checkpoint.
CHANGEABLE_ON_RESUME = INCIDENTAL_SETTINGS | {
    "data.source",
    "features.encoder",
    "finetune.gradient_checkpointing",
    "model.backend",
    "trainer.max_steps",
}
