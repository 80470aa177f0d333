"""Run a file from `speech export` as an acoustic model, with ONNX Runtime and without torch.

The file's graph maps `samples` to phone `probabilities`. Its metadata has these JSON values:

    phones                              The names of the columns of `probabilities`
    sample_rate                         Always 16,000
    hop_seconds, first_frame_seconds    The time between two frames, and the centre of frame 0
    decoding                            What transcribing and aligning need, such as the decoder

`build_decoding_metadata` makes the last of these for `speech export`, and describes its keys.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.decoding.beam import BeamDecoder
from speech.decoding.costs import Costs
from speech.decoding.decoder import Decoder, GreedyCTCDecoder, GreedyDecoder
from speech.decoding.posteriors import PROBABILITY_FLOOR, CTCScores, PhoneScores
from speech.decoding.viterbi import ViterbiDecoder
from speech.errors import CheckpointError, explain_os_error, import_extra, require, setting
from speech.plain_data import from_plain_data
from speech.text.inventory import Inventory
from speech.text.phone_sets import SILENCE, normalise_phone

if TYPE_CHECKING:  # It imports torch.
    from speech.model.model import Model

# The names of the graph's input, (1, samples), and of its output, (1, frames, phones).
SAMPLES_NAME = "samples"
PROBABILITIES_NAME = "probabilities"
# The name of the head's log probabilities, (frames, classes), which a decoder reads. The file does
# not declare them as a second output, as that would break programs that unpack the only output.
LOG_PROBS_NAME = "log_probs"

# An ONNX file is a protobuf message, and protobuf merges messages that follow one another. So
# appending this message, ModelProto(graph={output: [{name: "log_probs"}]}), declares that output.
# Importing the onnx package to do the same would take longer than aligning a sentence.
_LOG_PROBS_OUTPUT_BYTES = b"\x3a\x0d\x62\x0b\x0a\x09log_probs"
# Only a file with the metadata key `decoding` is sure to have `log_probs`. These bytes, which are
# that key in protobuf, find it before the file is parsed.
_DECODING_KEY_BYTES = b"\x0a\x08decoding\x12"

# The decoders that a file can name. Exported files store these class names.
_DECODERS_BY_NAME = {
    decoder.__name__: decoder
    for decoder in (ViterbiDecoder, GreedyDecoder, BeamDecoder, GreedyCTCDecoder)
}

_LOG_FATAL_ERRORS_ONLY = 4  # A log level of ONNX Runtime. It raises its other errors anyway.


class OnnxModel:
    """An exported file, with the members that `AcousticModel` in acoustic_model.py describes.

    A file without the `decoding` metadata gives only posteriorgrams. That is so for a model with a
    custom decoder, and for a file from the first release of `speech export`.
    """

    grid: FrameGrid
    head: PhoneScores  # The head's layers are in the graph. This only interprets their output.

    def __init__(self, path: Path, device: str) -> None:
        require(
            device in ("auto", "cpu"), f"{path}: runs on the CPU. Leave out {setting('device')}."
        )
        runtime = import_runtime("An exported model")
        self._path = path
        self._decoder: Decoder | None = None
        self.wideband = False
        self.scorer: dict[str, np.ndarray] = {}
        self.costs = Costs()
        self.parallel_windows = 1  # ONNX Runtime has its own threads.
        try:
            content = path.read_bytes()
            if _DECODING_KEY_BYTES in content:
                content += _LOG_PROBS_OUTPUT_BYTES
            self._session = open_session(runtime, content)
            self._read_metadata(self._session.get_modelmeta().custom_metadata_map)
        except OSError as error:
            raise CheckpointError(f"{path}: {explain_os_error(error)}") from error
        except Exception as error:  # The errors of protobuf and ONNX Runtime share no other base.
            raise CheckpointError(
                f"{path}: not a whole file from `speech export` ({error!r:.200}). Export it again."
            ) from error

    def _read_metadata(self, json_by_key: Mapping[str, str]) -> None:
        """Set the frame grid and the head, and whatever else the file has for decoding."""
        metadata = {key: json.loads(text) for key, text in json_by_key.items()}
        self.grid = FrameGrid(
            hop=round(SAMPLE_RATE * metadata["hop_seconds"]),
            offset=SAMPLE_RATE * metadata["first_frame_seconds"],
        )
        if "decoding" in metadata:
            self._read_decoding_metadata(metadata["decoding"])
        else:
            phones = tuple(metadata["phones"])
            pauses = tuple(phone for phone in phones if normalise_phone(phone) == SILENCE)
            self.head = _StoredScores(Inventory(phones, pauses), states=1)

    def _read_decoding_metadata(self, decoding: Mapping[str, Any]) -> None:
        """Restore what `build_decoding_metadata` has stored."""
        head_class = _StoredCTCScores if decoding["is_ctc"] else _StoredScores
        self.head = head_class(
            inventory=from_plain_data(Inventory, decoding["inventory"]),
            states=decoding["states"],
            silent_row=np.array(decoding["silence"], np.float32),
        )
        decoder_class = _DECODERS_BY_NAME[decoding["class"]]
        self._decoder = decoder_class.from_state(self.head, decoding["decoder"])
        self.wideband = decoding["wideband"]
        # Files from earlier releases lack the next two keys.
        self.costs = Costs(**decoding.get("costs", {}))
        scorer = decoding.get("scorer", {})
        self.scorer = {name: np.array(weights, np.float32) for name, weights in scorer.items()}

    @property
    def inventory(self) -> Inventory:
        """The set of phones that the model recognises."""
        return self.head.inventory

    @property
    def decoder(self) -> Decoder:
        """The stored decoder. Raises CheckpointError if the file has none."""
        if self._decoder is None:
            raise CheckpointError(
                f"{self._path}: holds no decoder, so it gives only posteriorgrams. Export it again "
                "from its checkpoint. With a decoder of your own, use the checkpoint itself."
            )
        return self._decoder

    def frame_count(self, sample_count: int) -> int:
        """Return the number of output frames for an utterance of `sample_count` samples."""
        return 1 + sample_count // self.grid.hop

    def compute_log_probs(self, samples: np.ndarray, first_frame: int = 0) -> np.ndarray:
        """Return the (frames, classes) log probabilities of 16 kHz audio, from `first_frame` on."""
        inputs = {SAMPLES_NAME: samples[None].astype(np.float32)}
        if self._decoder is None:
            (probabilities,) = self._session.run(None, inputs)
            log_probs = np.log(probabilities[0] + PROBABILITY_FLOOR)
        else:
            (log_probs,) = self._session.run([LOG_PROBS_NAME], inputs)
        return log_probs[first_frame:]


@dataclass
class _StoredScores(PhoneScores):
    """Reads an exported frame classifier's outputs, as its head does in a checkpoint."""

    inventory: Inventory
    states: int
    # The `log_probs` of a silent frame are stored, as a joint head has extra columns for CTC.
    silent_row: np.ndarray | None = None

    def silence(self) -> np.ndarray:
        """Return the stored row of `log_probs` for a silent frame, or else the default row."""
        return super().silence() if self.silent_row is None else self.silent_row


class _StoredCTCScores(_StoredScores, CTCScores):
    """Reads an exported CTC model's outputs."""


def build_decoding_metadata(model: "Model") -> dict[str, Any] | None:
    """Return the value of the metadata key `decoding`, for a model that is exported.

    Return None if decoding needs the user's own code, which a file cannot hold. The keys are:

        inventory, states, is_ctc   The phones, the states of each phone, and whether CTC is used
        silence                     The log probabilities that stand for a silent frame
        wideband                    Whether the training speech went above the telephone band
        scorer                      The weights of the pronunciation scorer, if there is one
        costs                       The costs of alignment that differ from the defaults
        class, decoder              The decoder's class name and its `state_dict`
    """
    head = model.head
    decoder = model.decoder
    # The classes that stand in for a stored head have only these two ways to read its output.
    built_in_methods = (PhoneScores.state_log_probs, CTCScores.state_log_probs)
    if type(head).state_log_probs not in built_in_methods:
        return None
    if type(decoder) not in _DECODERS_BY_NAME.values():
        return None
    return {
        "inventory": asdict(head.inventory),
        "states": head.states,
        "is_ctc": isinstance(head, CTCScores),
        "silence": head.silence().tolist(),
        "wideband": model.wideband,
        "scorer": {name: weights.tolist() for name, weights in model.scorer.items()},
        "costs": model.costs.list_changes(),
        "class": type(decoder).__name__,
        "decoder": decoder.state_dict(np.ndarray.tolist),
    }


def import_runtime(purpose: str) -> ModuleType:
    """Import ONNX Runtime with its telemetry off. An error names `purpose` as what needs it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "onnx", purpose)


def open_session(runtime: ModuleType, content: bytes) -> Any:
    """Load the bytes of an ONNX file into `runtime`, and return its InferenceSession on the CPU."""
    options = runtime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ERRORS_ONLY
    options.intra_op_num_threads = _read_thread_limit()
    # A thread without work should sleep, and leave its core to the rest of the program.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _read_thread_limit() -> int:
    """Return the thread count in OMP_NUM_THREADS, or else 0, which lets ONNX Runtime use all cores.

    `--jobs` shares the cores among its workers through this variable. torch obeys it, but ONNX
    Runtime does not read it.
    """
    # OpenMP allows a list such as "4,2", whose first number is for the outermost parallel loop.
    first_number = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first_number) if first_number.isdecimal() else 0
