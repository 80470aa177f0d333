"""adapt(): choose how long to train on some corrections, by the others. Then train on all."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.data.corpora.corpus import Corpus, CorpusFolder
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import refuse_writing_into
from speech.data.corpora.utterance import sample_evenly
from speech.data.settings import AugmentSettings
from speech.devices import choose_device
from speech.errors import AlignmentError, require, setting, translate_os_errors
from speech.evaluation.boundaries import paired_boundary_errors
from speech.files import expand_path
from speech.inference.alignment.aligner import Aligner
from speech.inference.windows import Windows
from speech.logs import console_log
from speech.model.checkpoint import load_checkpoint
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.plain_data import from_plain_data
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.intervals import Interval
from speech.text.inventory import Symbols
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import uses_arpabet
from speech.training.adaptation.conventions import her_habits, her_inventory
from speech.training.adaptation.corrections import Correction, read_corrections, with_phones
from speech.training.callbacks.base import Callback
from speech.training.callbacks.standard import build_callbacks
from speech.training.callbacks.triggers import EnableCallbackIf, PeriodicTrigger
from speech.training.callbacks.weights import WeightAveraging
from speech.training.job import Job
from speech.training.new_run import NewRun
from speech.training.settings import OptimizerSettings, TrainConfig, TrainerSettings
from speech.training.train import build_batches, build_trainer

_HELD_OUT = 5  # One in this many.
_ROUNDS, _ROUND_SECONDS, _MOST_EPOCHS = 4, 4000, 16  # Each round trains on so much, then measures.
_AUGMENT = AugmentSettings(
    variants=24, speed=0.2, vtlp=0.1, noise_probability=0.2, gain_db=4.0, tilt_db=8.0,
    crop_frames=70, time_masks=1, frequency_masks=2, frequency_mask_bins=6,
)  # fmt: skip
_LEAST_DROPOUT = 0.15
_OPTIMIZER = OptimizerSettings(schedule="constant")
_TRAINER = TrainerSettings(batch_seconds=16, ema_decay=0.98, eval_every_epochs=10**6)

logger = logging.getLogger(__name__)


class _Choice(NamedTuple):
    epochs: int
    sharpen: bool


class EdgeError(NamedTuple):
    """Of the starts and ends of words."""

    mean_root: float  # It decides, as a few lost words would sway the mean itself.
    mean_ms: float
    within_20ms: float

    def __str__(self) -> str:
        return f"mean error {self.mean_ms:.1f} ms, {self.within_20ms:.1f}% within 20 ms"


@dataclass(frozen=True)
class Adaptation:
    """`before` is None if the first model lacks the phones of her dictionary."""

    folder: Path
    held_out: list[str]
    before: EdgeError | None
    after: EdgeError

    @property
    def gained(self) -> bool:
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
    root, folder = expand_path(corrections).resolve(), RunFolder(expand_path(out).absolute())
    refuse_writing_into(CorpusFolder("folder", root), folder.path, setting("out"))
    require(not folder.holds_a_run, f"{out}: already holds a run. Choose another {setting('out')}.")
    exported = f"{checkpoint}: an exported file cannot learn. Name its checkpoint."
    require(Path(checkpoint).suffix.lower() != ".onnx", exported)
    import_plugins(plugins)
    with ExitStack() as stack:
        for manager in (translate_os_errors(), preserve_random_states(), console_log()):
            stack.enter_context(manager)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        learner = _Learner(checkpoint, root, dictionary, device, scratch / "features")
        given = read_corrections(root)
        held = _held_out(given)
        logger.info(
            "Learning from %d utterances, and measuring on %d", len(given) - len(held), len(held)
        )
        try:
            before = edge_error(learner.old, held, learner.lexicon)
        except AlignmentError:
            before = None
        errors = learner.train([own for own in given if own not in held], RunFolder(scratch), held)
        best = min(errors, key=errors.__getitem__)
        logger.info("Learning from all %d, for %d epochs", len(given), best.epochs)
        learner.train(given, final := RunFolder(scratch / "final"), [], best)
        with folder.claim(resuming=False):  # Only now, so that a kill leaves no half of a run.
            shutil.copytree(final.path, folder.path, dirs_exist_ok=True)
    return Adaptation(folder.path, [own.utterance.place for own in held], before, errors[best])


def edge_error(model: Model, corrections: Sequence[Correction], lexicon: Lexicon) -> EdgeError:
    """When the model aligns their words, as `speech align` does."""
    errors = []
    for own in corrections:
        windows = Windows(model, Recording(own.utterance.read(), SAMPLE_RATE))
        text = " ".join(word.label for word in own.words)
        found = Aligner(windows).words(text, lexicon, Symbols(model.inventory))
        words = [Interval(word.start, word.end, word.text) for word in found.words]
        errors += paired_boundary_errors(own.words, words, "words")
    require(bool(errors), f"{corrections[0].utterance.audio}: none of its words could be aligned.")
    milliseconds = np.round(1000 * np.array(errors), 3)
    figures = np.sqrt(milliseconds), milliseconds, 100 * (milliseconds <= 20)
    return EdgeError(*(float(own.mean()) for own in figures))


def _held_out(given: Sequence[Correction]) -> list[Correction]:
    """Whole recordings, if there are enough of them."""
    files = sorted({own.utterance.audio for own in given})
    if len(files) < _HELD_OUT:
        return list(given[::-_HELD_OUT])
    return [own for own in given if own.utterance.audio in files[::-_HELD_OUT]]


class _Learner:
    def __init__(
        self,
        checkpoint: str | Path,
        root: Path,
        dictionary: str | Path | None,
        device: str,
        cache: Path,
    ) -> None:
        self.root, self.device = root, choose_device(device)
        self.earlier = load_checkpoint(checkpoint)
        self.old = old = Model.from_checkpoint(self.earlier, checkpoint, self.device)
        no_times = f"{checkpoint}: its loss does not learn times. Name a model with a frame loss."
        require(old.head.uses_times, no_times)
        file = expand_path(dictionary).resolve() if dictionary else None
        self.lexicon = Lexicon(file, uses_arpabet(old.inventory))
        first = from_plain_data(TrainConfig, self.earlier["run"]["config"])
        weights = {key: getattr(old.decoder, key) for key in ("lm_weight", "insertion_penalty")}
        rates = first.model.keys() & {"dropout", "layer_dropout"}
        dropouts = {key: max(first.model[key], _LEAST_DROPOUT) for key in rates}
        augment = replace(_AUGMENT, crop_frames=0) if old.head.uses_sequence else _AUGMENT
        self.config = TrainConfig(
            first.model | dropouts,
            DataSettings("folder", str(root), str(cache), dictionary=str(file) if file else None),
            old.extractor.settings,
            replace(augment, vtlp=0.0) if first.features.kind == "wav2vec2" else augment,
            first.loss,
            _OPTIMIZER,
            replace(old.decoder.settings, **weights, duration_quantile=0.0),
            _TRAINER,
            first.finetune,
            init_from=str(checkpoint),
            report=False,
        )

    def train(
        self,
        given: Sequence[Correction],
        folder: RunFolder,
        held: Sequence[Correction],
        choice: _Choice | None = None,
    ) -> dict[_Choice, EdgeError]:
        """The error on `held` after each round."""
        corpus, errors = self._corpus(given), dict[_Choice, EdgeError]()
        seconds = sum(utterance.samples for utterance in corpus.split("train")) / SAMPLE_RATE
        period = min(max(round(_ROUND_SECONDS / seconds), 1), _MOST_EPOCHS)
        epochs, sharpen = choice or (_ROUNDS * period, False)
        trainer = replace(_TRAINER, max_epochs=epochs)
        decoder = replace(self.config.decoder, sharpen=sharpen)
        config, earlier = replace(self.config, trainer=trainer, decoder=decoder), self.earlier
        if corpus.inventory.phones == self.old.inventory.phones:  # A run would keep the old habits.
            earlier = {**earlier, "inventory": asdict(corpus.inventory)}

        class Measuring(Callback):
            def trigger(_) -> None:
                for sharpen in (False, True):  # She may not put edges where the spectrum changes.
                    own = replace(model.decoder, settings=replace(decoder, sharpen=sharpen))
                    error = edge_error(replace(model, decoder=own), held, self.lexicon)
                    errors[_Choice(_.epoch_num, sharpen)] = error

        # The first round is too short, and a few files could favour it only by chance.
        later = EnableCallbackIf(
            PeriodicTrigger(Measuring(), period), lambda own: own.epoch_num > period
        )
        callbacks = [later] if held else []
        job = Job(folder, self.device)
        job.write_config(config)
        with console_log(level=logging.WARNING):
            setup = NewRun(config, earlier).set_up(config, corpus, job.device)
            batches = build_batches(config, setup, job)
            all_callbacks = build_callbacks(config, corpus, setup, job, callbacks)
            (model,) = (c.averaged_model for c in all_callbacks if isinstance(c, WeightAveraging))
            loop = build_trainer(config, setup.model, batches, all_callbacks, job)
            loop.train()
        if not loop.finished:
            raise KeyboardInterrupt
        return errors

    def _corpus(self, given: Sequence[Correction]) -> Corpus:
        labels = {label for own in given for label in own.utterance.phones}
        inventory, phone_of = her_inventory(labels, self.old.inventory, self.lexicon)
        hers, utterances = [], []
        for own in given:
            timed = own if own.utterance.phones else with_phones(own, self.old, self.lexicon)
            phones = tuple(map(phone_of, timed.utterance.phones))
            utterances.append(replace(timed.utterance, phones=phones))
            hers += [replace(own, utterance=utterances[-1])] * (timed is own)
        inventory = replace(inventory, transcription=her_habits(hers, inventory, self.lexicon))
        splits = {"train": utterances, "dev": list(sample_evenly(utterances, 8))}
        notes = ["dev is a part of the training set"]
        return Corpus("folder", self.root, splits, inventory, CorpusFindings(), notes)
