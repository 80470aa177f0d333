"""Model: a whole phone recogniser, from samples to phones.

Training, evaluation and inference all use this class, and a checkpoint stores one. Its subclass
`Ensemble` lets several models act as one, by averaging their frame posteriors.
"""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.decoding.costs import Costs
from speech.decoding.decoder import Decoder
from speech.decoding.settings import DecoderSettings
from speech.devices import disable_tf32
from speech.errors import CheckpointError, ConfigError, translate_inference_memory_errors
from speech.features.build import build_extractor
from speech.features.cmvn import CMVN
from speech.features.extractor import FeatureExtractor, stack_frames, stacked_frame_count
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.heads.head import Head, build_head
from speech.model.checkpoint import find_checkpoint, load_checkpoint, load_weights
from speech.model.factory import restore_network
from speech.model.finetuning import FineTunedNetwork, attach_encoder, strip_encoder
from speech.networks import NetConstructor
from speech.networks.interface import get_stride, run_network
from speech.plain_data import from_plain_data
from speech.text.inventory import Inventory

# The networks with a `backend` argument, which chooses an implementation of their recurrent layers.
_NETWORKS_WITH_BACKENDS = ("mgru", "sligru")

# With more cores than this, one window for each core would take too much memory.
_MAX_PARALLEL_WINDOWS = 4

# Held while a network that is being trained is in evaluation mode. It is not a field of a Model,
# because several models can share a network.
_MODE_LOCK = threading.RLock()


@dataclass
class Model:
    """The stages of a recogniser. An utterance passes through the first five fields in order.

    Several threads may call `compute_log_probs` and `log_probs` at once.
    """

    extractor: FeatureExtractor  # From samples to feature frames.
    cmvn: CMVN  # Standardises the frames. Frame stacking follows it.
    network: nn.Module  # From frames to outputs, (batch, frames, head.width).
    # From outputs to log probabilities. Each loss, such as CTC, has its own head, which also
    # computes that loss. `head.width` is the number of outputs that it needs for each frame.
    head: Head
    decoder: Decoder  # From log probabilities to phones.
    # Whether the model was trained on almost no telephone speech, and so does worse on it.
    wideband: bool = True
    # The weights of a pronunciation scorer, which rates how well phones were said. Usually empty.
    scorer: dict[str, np.ndarray] = field(default_factory=dict)
    costs: Costs = field(default_factory=Costs)  # Of forced alignment with this model.

    def __post_init__(self) -> None:
        # Decoding needs the frame rate, to limit the number of phones in a hypothesis.
        self.head.frames_per_second = SAMPLE_RATE / self.grid.hop

    @property
    def inventory(self) -> Inventory:
        """The set of phones that the model recognises."""
        return self.head.inventory

    @property
    def frame_stride(self) -> int:
        """The feature frames per output frame: frame stacking times the network's stride."""
        return self.extractor.settings.stack * get_stride(self.network)

    @property
    def grid(self) -> FrameGrid:
        """The output frames' positions: frame i is centred on sample `offset + i * hop`."""
        return self.extractor.grid.stacked(self.frame_stride)

    @property
    def parameter_count(self) -> int:
        """The number of weights in the network and the head."""
        parameters = [*self.network.parameters(), *self.head.parameters()]
        return sum(parameter.numel() for parameter in parameters)

    @property
    def parallel_windows(self) -> int:
        """How many windows of a long recording are best computed at once, on one core each."""
        core_count = torch.get_num_threads()
        if self.extractor.is_faster_on_one_core_each and core_count <= _MAX_PARALLEL_WINDOWS:
            return core_count
        return 1

    def frame_count(self, sample_count: int) -> int:
        """Return the number of output frames for an utterance of `sample_count` samples."""
        return stacked_frame_count(self.extractor.frame_count(sample_count), self.frame_stride)

    @torch.no_grad()
    @disable_tf32()
    def log_probs(self, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the head's log probabilities, (output frames, head.width), for each utterance.

        `features` holds the extractor's (frames, dim) output for each utterance. They run as one
        batch, in evaluation mode and in full float32 precision. The model is left as it was.
        """
        inputs = [self._prepare_network_input(frames) for frames in features]
        input_lengths = torch.tensor([len(frames) for frames in inputs])
        padded_inputs = pad_sequence(inputs, batch_first=True).to(self.extractor.device)
        with _evaluation_mode(self.network, self.head):
            outputs, output_lengths = run_network(self.network, padded_inputs, input_lengths)
            padded_log_probs = self.head.log_probs(outputs.float()).cpu().numpy()
        # Each result is a copy, so that it does not keep the whole batch in memory.
        return [
            padded_log_probs[index, :length].copy()
            for index, length in enumerate(output_lengths.tolist())
        ]

    def _prepare_network_input(self, frames: np.ndarray) -> Tensor:
        """Apply CMVN and then frame stacking to one utterance's features."""
        standardised = self.cmvn.apply(frames)
        return torch.from_numpy(stack_frames(standardised, self.extractor.settings.stack))

    def compute_log_probs(self, samples: np.ndarray, first_frame: int = 0) -> np.ndarray:
        """Return the log probabilities, (output frames, head.width), of one utterance at 16 kHz.

        The result begins at the output frame `first_frame`. The network does not see the audio
        before that frame, but the extractor still uses that audio to normalise the features.

        A lack of memory raises a SpeechError, after which the model can still be used.
        """
        with translate_inference_memory_errors():
            features = self.extractor.extract_from(samples, first_frame * self.frame_stride)
            return self.log_probs([features.cpu().numpy()])[0]

    def with_decoder(self, settings: DecoderSettings) -> "Model":
        """Return a model that shares this one's weights, and has a new decoder with `settings`.

        If `settings` gives no language model weight or no insertion penalty, the new decoder has
        the default for it, and not the value that was tuned on this model's dev split. It keeps the
        statistics of the training phones, such as the n-gram.
        """
        decoder_class = self.head.decoder_class(settings.kind)
        decoder = decoder_class.untuned(self.head, self.decoder.counts, settings)
        return replace(self, decoder=decoder)

    def clone(self) -> "Model":
        """Return a model with independent copies of the network and the head."""
        # deepcopy separates an RNN's weights in memory. `.to` makes them one block, as cuDNN needs.
        network = copy.deepcopy(self.network).to(self.extractor.device)
        head = copy.deepcopy(self.head).to(self.extractor.device)
        return replace(self, network=network, head=head, decoder=replace(self.decoder, head=head))

    def to_checkpoint(self) -> dict[str, Any]:
        """Return the model as tensors and plain data. docs/checkpoints.md describes the keys."""
        constructor = self.network.constructor
        assert isinstance(constructor, NetConstructor)
        encoder_weights = {}
        if isinstance(self.network, FineTunedNetwork):
            encoder_weights = self.network.encoder.state_dict()
        return {
            "net": strip_encoder(self.network).state_dict(),
            "encoder": encoder_weights,
            "constructor": asdict(constructor),
            "features": {
                "settings": asdict(self.extractor.settings),
                "extractor": self.extractor.state_dict(),
                "wideband": self.wideband,
                "mean": torch.from_numpy(self.cmvn.mean),
                "deviation": torch.from_numpy(self.cmvn.deviation),
            },
            "head": {**self.head.record, "weights": self.head.state_dict()},
            "inventory": asdict(self.inventory),
            "phones": list(self.inventory.phones),
            "decoder": self.decoder.state_dict(torch.from_numpy),  # Its arrays become tensors.
            "scorer": {key: torch.from_numpy(array) for key, array in self.scorer.items()},
            "costs": self.costs.list_changes(),
        }

    @classmethod
    def load(cls, path: str | Path, device: torch.device, encoder: str | None = None) -> "Model":
        """Return the model in a checkpoint file or a run folder, or a ready model by its name.

        A ready model, such as `english`, is installed with the package. For `encoder`, see
        `from_checkpoint`.
        """
        path = find_checkpoint(path)
        checkpoint = load_checkpoint(path)
        with translate_inference_memory_errors():
            return cls.from_checkpoint(checkpoint, path, device, encoder)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: dict[str, Any],
        source: str | Path,
        device: torch.device,
        encoder: str | None = None,
    ) -> "Model":
        """Return the model that `checkpoint` stores, on `device` and in evaluation mode.

        `source` is the checkpoint's path, for error messages. `encoder` is the new location of a
        frozen pretrained encoder that has moved since training.
        """
        if "format_version" not in checkpoint:
            raise CheckpointError(
                f"{source}: holds weights only, with no feature settings or decoder. Open it with "
                "get_networks(name, path), or train on from it with init_from."
            )
        with _report_incomplete_checkpoint(source):
            features = checkpoint["features"]
            feature_settings = from_plain_data(FeatureSettings, features["settings"])
            extractor_state = features["extractor"]
            wideband = features["wideband"]
            cmvn = CMVN(features["mean"].numpy(), features["deviation"].numpy())
            network = _restore_portable_network(checkpoint, source)
            head = _restore_head(checkpoint, source)
            decoder = _restore_decoder(checkpoint, head)
            scorer = {key: tensor.numpy() for key, tensor in checkpoint["scorer"].items()}
            costs = Costs(**from_plain_data(dict[str, float], checkpoint["costs"]))

        # This is outside the block above, as a missing encoder is not a fault of the checkpoint.
        if encoder:
            feature_settings = replace(feature_settings, encoder=encoder)
        extractor = build_extractor(feature_settings, device, extractor_state)
        network = attach_encoder(network, extractor, FinetuneSettings())
        if isinstance(network, FineTunedNetwork):
            load_weights(network.encoder, checkpoint.get("encoder", {}), source)

        network.to(device).eval()
        head.to(device).eval()
        return cls(extractor, cmvn, network, head, decoder, wideband, scorer, costs)


@contextmanager
def _evaluation_mode(*modules: nn.Module) -> Iterator[None]:
    """Put `modules` in evaluation mode, and afterwards give each submodule its previous mode again.

    A final `module.train()` would be wrong. It would also change the submodules that the user
    keeps in evaluation mode during training, such as a frozen batch norm.

    The modes are shared by all threads. So threads take turns if a mode must change, and run at the
    same time only if all are in evaluation mode already, as those of a loaded model are.
    """
    submodules = [
        submodule
        for module in modules
        for _, submodule in module.named_modules(remove_duplicate=False)
    ]
    with _MODE_LOCK:
        training_flags = [submodule.training for submodule in submodules]
        if any(training_flags):
            try:
                for module in modules:
                    module.eval()
                yield
            finally:
                # `train` also sets a module's children. They come later, and are set again.
                for submodule, was_training in zip(submodules, training_flags, strict=True):
                    if submodule.training != was_training:
                        submodule.train(was_training)
            return
    yield


# ---- Restoring the parts of a checkpoint ----


@contextmanager
def _report_incomplete_checkpoint(source: str | Path) -> Iterator[None]:
    """Raise CheckpointError when the block meets a missing key or a value of the wrong type."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, ConfigError) as error:
        raise CheckpointError(
            f"{source}: is not a whole checkpoint of this project ({error!r}). "
            "Use one that train.py wrote."
        ) from error


def _restore_portable_network(checkpoint: dict[str, Any], source: str | Path) -> nn.Module:
    """Return the checkpoint's network, with a `backend` argument that works on any machine."""
    name = checkpoint["constructor"]["name"]
    options = {}
    if name in _NETWORKS_WITH_BACKENDS:
        options["backend"] = "auto"  # The backend that training was told to use may not exist here.
    return restore_network(checkpoint, source, name, options)


def _restore_head(checkpoint: dict[str, Any], source: str | Path) -> Head:
    """Return the checkpoint's head, with its phone inventory and its weights."""
    inventory = from_plain_data(Inventory, checkpoint["inventory"])
    stored_head = checkpoint["head"]
    head = build_head(stored_head["name"], inventory, stored_head["options"])
    load_weights(head, stored_head["weights"], source)
    return head


def _restore_decoder(checkpoint: dict[str, Any], head: Head) -> Decoder:
    """Return the checkpoint's decoder, with its language model and its tuned weights."""
    stored_decoder = checkpoint["decoder"]
    decoder_class = head.decoder_class(stored_decoder["settings"]["kind"])
    return decoder_class.from_state(head, stored_decoder)


# ---- Ensembles ----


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
