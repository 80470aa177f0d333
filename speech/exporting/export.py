"""`export`: build a checkpoint's ONNX file, check that it agrees with the checkpoint, and write it.

The file holds every step from samples to posteriors: the features, the network and the head.
speech/inference/onnx_model.py describes its input, its output and its metadata.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from speech.audio import SAMPLE_RATE
from speech.data.corpora.formats.timit_tree import find_enclosing_corpus
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import CheckpointError, import_extra, require, setting, translate_os_errors
from speech.features.filterbank import Filterbank
from speech.files import atomic_path, expand_path
from speech.heads.head import Head
from speech.heads.joint import JointHead
from speech.inference.onnx_model import (
    LOG_PROBS_NAME,
    PROBABILITIES_NAME,
    SAMPLES_NAME,
    build_decoding_metadata,
    import_runtime,
    open_session,
)
from speech.model.checkpoint import find_checkpoint, load_checkpoint
from speech.model.model import Model
from speech.networks.cbhg import CBHGNet
from speech.networks.mgru import MinimalGRUNet
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.inventory import OutputSymbols

# The file and the checkpoint are compared on sounds of these lengths. Several lengths reveal a
# graph that works only for the one with which it was traced.
_CHECKED_SECONDS = (0.3, 3.01, 15.0)
_MAX_POSTERIOR_DIFFERENCE = 1e-3
_MAX_PARAMETERS = 400_000_000  # One ONNX file holds at most 2 GB, and a parameter takes 4 bytes.


def export(checkpoint: str | Path, out: str | Path, *, plugins: Iterable[str | Path] = ()) -> float:
    """Write a model as an ONNX file, and return the largest difference between their posteriors.

    Nothing is written unless the file gives the checkpoint's posteriors in ONNX Runtime.

    Args:
        checkpoint: A checkpoint file, a run folder, or the name of a ready model such as `english`.
        out: The file to write. Its name must end in .onnx.
        plugins: The Python files or modules that define the model's custom network or head.
    """
    import_extra("onnx", "onnx", "Exporting")
    import_extra("onnxscript", "onnx", "Exporting")  # torch's exporter needs it.
    runtime = import_runtime("Exporting")
    checkpoint_path = find_checkpoint(checkpoint)
    out_path = expand_path(out)
    with preserve_random_states(), translate_os_errors():
        _check_out_path(out_path, checkpoint_path)
        import_plugins(plugins)
        contents = load_checkpoint(checkpoint_path)
        # This is checked first, because building such a model may download its encoder.
        if contents.get("features", {}).get("settings", {}).get("kind") == "wav2vec2":
            raise CheckpointError(
                f"{checkpoint}: a pretrained encoder cannot be exported. Export english2, or train "
                "on fbank or mfcc. Nothing was written."
            )
        model = Model.from_checkpoint(contents, checkpoint_path, torch.device("cpu"))
        try:
            _check_exportable(model)
            content = _build_onnx_file(model)
            largest_difference = _compare_with_model(runtime, content, model)
        except CheckpointError as error:
            raise CheckpointError(f"{checkpoint}: {error} Nothing was written.") from error
        with atomic_path(out_path) as temporary_path:
            temporary_path.write_bytes(content)
    return largest_difference


def _check_out_path(out_path: Path, checkpoint_path: Path) -> None:
    """Refuse a path that is no .onnx file, that is the checkpoint, or that lies in a corpus."""
    require(
        out_path.suffix.lower() == ".onnx" and not out_path.is_dir(),
        f"{out_path}: {setting('out')} takes a file name that ends in .onnx.",
    )
    require(
        out_path.resolve() != checkpoint_path.resolve(),
        f"{out_path}: is the checkpoint. Choose another {setting('out')}.",
    )
    if out_path.parent.is_dir():
        timit_tree = find_enclosing_corpus(out_path.parent.resolve())
        if timit_tree:
            refuse_writing_into(timit_tree, out_path, setting("out"))


def _check_exportable(model: Model) -> None:
    """Raise CheckpointError if a file cannot hold the model's network or head."""
    if sum(parameter.numel() for parameter in model.network.parameters()) > _MAX_PARAMETERS:
        raise CheckpointError(f"has over {_MAX_PARAMETERS:,} parameters. Train a smaller network.")
    # These two only apply softmaxes. A head that overrides them may need its own layers to decode.
    if type(model.head).log_probs not in (Head.log_probs, JointHead.log_probs):
        raise CheckpointError(
            f"its {model.head.record['name']} head cannot be exported. "
            "Use loss=frame, ctc or joint."
        )


def _build_onnx_file(model: Model) -> bytes:
    """Return the content of the ONNX file."""
    # These imports need the optional extra, whose absence `export` first explains to the user.
    from onnx import helper

    from speech.exporting.graph import OPSET, Graph
    from speech.exporting.networks import add_cbhg, add_minimal_gru
    from speech.exporting.tracing import trace_features, trace_head, trace_network

    assert isinstance(model.extractor, Filterbank)
    graph = Graph()
    samples = graph.new_value(SAMPLES_NAME)
    features = trace_features(graph.Squeeze(samples, [0]), model.extractor, model.cmvn)

    _, input_dim = model.extractor.network_input_sizes
    # A subclass of a built-in network may compute something else, so it counts as a custom one.
    if type(model.network) is CBHGNet:
        outputs = add_cbhg(features, model.network)
    elif type(model.network) is MinimalGRUNet:
        outputs = add_minimal_gru(features, model.network, input_dim)
    else:
        outputs = trace_network(features, model.network, input_dim)

    log_probs, posteriors = trace_head(outputs, model.head)
    graph.add_alias(log_probs, LOG_PROBS_NAME)
    probabilities = graph.add_alias(posteriors, PROBABILITIES_NAME)

    metadata = _build_metadata(model)
    graph_proto = graph.to_proto(
        inputs={samples: (1, "samples")},
        outputs={probabilities: (1, "frames", len(metadata["phones"]))},
    )
    model_proto = helper.make_model_gen_version(
        graph_proto, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="timit-speech"
    )
    model_proto.functions.extend(graph.functions)
    helper.set_model_props(model_proto, {key: json.dumps(value) for key, value in metadata.items()})
    return model_proto.SerializeToString()


def _build_metadata(model: Model) -> dict[str, Any]:
    """Return the file's metadata, as values that JSON can hold."""
    metadata: dict[str, Any] = {
        "phones": OutputSymbols(model.inventory).labels,
        "sample_rate": SAMPLE_RATE,
        "hop_seconds": model.grid.hop / SAMPLE_RATE,
        "first_frame_seconds": model.grid.offset / SAMPLE_RATE,
    }
    decoding = build_decoding_metadata(model)
    if decoding is not None:
        metadata["decoding"] = decoding
    return metadata


def _compare_with_model(runtime: ModuleType, content: bytes, model: Model) -> float:
    """Run the file's `content` and the model, and return the largest difference in a posterior.

    Raise CheckpointError if the file does not run, or if the difference is more than rounding.
    """
    symbols = OutputSymbols(model.inventory)
    session = None
    differences = []
    for seconds in _CHECKED_SECONDS:
        samples = _generate_speech_like_sound(seconds)
        expected = symbols.merge(model.head.posteriors(model.compute_log_probs(samples)))
        try:
            if session is None:  # A graph that cannot run may already fail to load.
                session = open_session(runtime, content)
            (batch,) = session.run(None, {SAMPLES_NAME: samples[None]})
        except Exception as error:  # The errors of ONNX Runtime share no other base.
            raise CheckpointError(
                f"ONNX Runtime cannot run its network on {seconds:g} s of audio ({error}). "
                "Build the network from layers that torch can export for any length."
            ) from error

        exported = batch[0]
        has_same_shape = exported.shape == expected.shape
        difference = np.abs(exported - expected).max() if has_same_shape else np.inf
        if np.isnan(difference) or difference > _MAX_POSTERIOR_DIFFERENCE:
            raise CheckpointError(
                f"on {seconds:g} s of audio, ONNX Runtime's posteriors differ from the model's by "
                f"{difference:.2g}. A network or head of your own must act alike for every length, "
                "and keep the usual posteriors. If you changed a built-in network, make the same "
                "change in speech/exporting/networks.py."
            )
        differences.append(float(difference))
    return max(differences)


def _generate_speech_like_sound(seconds: float) -> np.ndarray:
    """Return samples in which a sawtooth "vowel" of moving pitch alternates with a noise."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch_hz = 140 + 40 * np.sin(5 * times)
    elapsed_periods = np.cumsum(pitch_hz) / SAMPLE_RATE
    sawtooth = elapsed_periods % 1 - 0.5
    noise = np.random.default_rng(0).standard_normal(len(times))
    syllables = np.sin(23 * times)  # Almost four in a second. It is positive during a vowel.
    vowels = 0.2 * sawtooth * syllables.clip(min=0)
    fricatives = 0.02 * noise * (0.05 - syllables.clip(max=0))  # A little stays during a vowel.
    return (vowels + fricatives).astype(np.float32)
