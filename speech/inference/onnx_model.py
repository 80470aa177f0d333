"""An exported file as an acoustic model, and the metadata that lets it be one."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.decoding.beam import BeamDecoder
from speech.decoding.decoder import Decoder, GreedyCTCDecoder, GreedyDecoder
from speech.decoding.posteriors import CTCScores, PhoneScores
from speech.decoding.viterbi import ViterbiDecoder
from speech.errors import CheckpointError, explain_os_error, import_extra, require, setting
from speech.inference.acoustic_model import AcousticModel
from speech.plain_data import from_plain_data
from speech.text.inventory import Inventory
from speech.text.phone_sets import SILENCE, normalise_phone

# A value inside the graph. As an output, it would break programs that unpack the only one.
LOG_PROBS = "log_probs"
# Protobuf merges messages that are joined, so these bytes add that value to `graph.output`.
# Importing the onnx package to do so would take longer than aligning a sentence.
_SECOND_OUTPUT, _DECODING_KEY = b"\x3a\x0d\x62\x0b\x0a\x09log_probs", b"\x0a\x08decoding\x12"

_DECODERS = {d.__name__: d for d in (ViterbiDecoder, GreedyDecoder, BeamDecoder, GreedyCTCDecoder)}


@dataclass
class _StoredScores(PhoneScores):
    inventory: Inventory
    states: int
    silent_row: np.ndarray | None = None

    def silence(self) -> np.ndarray:
        return super().silence() if self.silent_row is None else self.silent_row


class _StoredCTCScores(_StoredScores, CTCScores):
    pass


def decoding_metadata(model: AcousticModel) -> dict[str, Any]:
    """Empty if decoding takes code of the user's own, which a file cannot hold."""
    head, decoder = model.head, model.decoder
    usual = type(head).state_log_probs in (PhoneScores.state_log_probs, CTCScores.state_log_probs)
    if not usual or type(decoder) not in _DECODERS.values():
        return {}
    return {
        "decoding": {
            "inventory": asdict(model.inventory),
            "states": head.states,
            "is_ctc": isinstance(head, CTCScores),
            "silence": head.silence().tolist(),
            "wideband": model.wideband,
            "scorer": {key: array.tolist() for key, array in model.scorer.items()},
            "class": type(decoder).__name__,
            "decoder": decoder.state_dict(np.ndarray.tolist),
        }
    }


def import_runtime(purpose: str) -> Callable[[bytes], Any]:
    """A function that opens a model in ONNX Runtime."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report to its makers.
    runtime = import_extra("onnxruntime", "onnx", purpose)
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return lambda content: runtime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel:
    """A file without `decoding` metadata gives only posteriorgrams."""

    _decoder: Decoder | None

    def __init__(self, path: Path, device: str) -> None:
        require(
            device in ("auto", "cpu"), f"{path}: runs on the CPU. Leave out {setting('device')}."
        )
        open_session = import_runtime("An exported model")
        self._path, self._decoder, self.wideband = path, None, False
        self.scorer: dict[str, np.ndarray] = {}
        try:
            content = path.read_bytes()
            self._session = open_session(content + _SECOND_OUTPUT * (_DECODING_KEY in content))
            stored = self._session.get_modelmeta().custom_metadata_map
            about = {key: json.loads(value) for key, value in stored.items()}
            hop, offset = (SAMPLE_RATE * about[f"{k}_seconds"] for k in ("hop", "first_frame"))
            self.grid = FrameGrid(round(hop), offset)
            if "decoding" in about:
                self._read_decoding(about["decoding"])
            else:
                pauses = [phone for phone in about["phones"] if normalise_phone(phone) == SILENCE]
                self.head = _StoredScores(Inventory(tuple(about["phones"]), tuple(pauses)), 1)
        except OSError as error:
            raise CheckpointError(f"{path}: {explain_os_error(error)}") from error
        except Exception as error:  # Protobuf's and ONNX Runtime's errors share no other base.
            raise CheckpointError(
                f"{path}: not a whole file from `speech export` ({error!r:.200}). Export it again."
            ) from error
        self.inventory = self.head.inventory

    def _read_decoding(self, stored: dict[str, Any]) -> None:
        kind = _StoredCTCScores if stored["is_ctc"] else _StoredScores
        inventory, silence = from_plain_data(Inventory, stored["inventory"]), stored["silence"]
        self.head = kind(inventory, stored["states"], np.array(silence, np.float32))
        self._decoder = _DECODERS[stored["class"]].from_state(self.head, stored["decoder"])
        self.wideband = stored["wideband"]
        self.scorer = {k: np.array(v, np.float32) for k, v in stored.get("scorer", {}).items()}

    @property
    def decoder(self) -> Decoder:
        if self._decoder is None:
            raise CheckpointError(
                f"{self._path}: holds no decoder, so it gives only posteriorgrams. Export it again "
                "from its checkpoint. With a decoder of your own, use the checkpoint itself."
            )
        return self._decoder

    def frame_count(self, samples: int) -> int:
        return 1 + samples // self.grid.hop

    def compute_log_probs(self, samples: np.ndarray, first_frame: int = 0) -> np.ndarray:
        wanted = [LOG_PROBS] if self._decoder else None
        (output,) = self._session.run(wanted, {"samples": samples[None].astype(np.float32)})
        return (output if self._decoder else np.log(output[0] + 1e-30))[first_frame:]
