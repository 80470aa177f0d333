"""export(): building the ONNX file, checking it against its checkpoint, and writing it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speech.audio import SAMPLE_RATE
from speech.data.corpora.formats.timit_tree import find_enclosing_corpus
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import CheckpointError, import_extra, require, setting, translate_os_errors
from speech.features.filterbank import Filterbank
from speech.files import atomic_path, expand_path
from speech.inference.onnx_model import LOG_PROBS, decoding_metadata, import_runtime
from speech.model.checkpoint import find_checkpoint
from speech.model.model import Model
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.inventory import OutputSymbols

TOLERANCE = 1e-3
CHECKED_SECONDS = (0.3, 3.01, 15.0)
_MOST_PARAMETERS = 400_000_000  # One ONNX file holds at most 2 GB.


def export(checkpoint: str | Path, out: str | Path, *, plugins: Iterable[str | Path] = ()) -> float:
    """Write `out`, once ONNX Runtime agrees with the model. Returns their largest difference."""
    import_extra("onnx", "onnx", "Exporting")
    import_runtime("Exporting")
    source, out = find_checkpoint(checkpoint), expand_path(out)
    require(
        out.suffix.lower() == ".onnx" and not out.is_dir(),
        f"{out}: {setting('out')} takes a file name that ends in .onnx.",
    )
    require(
        out.resolve() != source.resolve(),
        f"{out}: is the checkpoint. Choose another {setting('out')}.",
    )
    with preserve_random_states(), translate_os_errors():
        if out.parent.is_dir() and (tree := find_enclosing_corpus(out.parent.resolve())):
            refuse_writing_into(tree, out, setting("out"))
        import_plugins(plugins)
        model = Model.load(source, torch.device("cpu"))
        try:
            content = _as_onnx(model).SerializeToString()
            difference = _largest_difference(content, model)
        except CheckpointError as error:
            raise CheckpointError(f"{checkpoint}: {error} Nothing was written.") from error
        with atomic_path(out) as scratch:
            scratch.write_bytes(content)
    return difference


def _as_onnx(model: Model) -> Any:
    from onnx import helper

    from speech.exporting.tracing import log_probs, network_input, posteriors
    from speech.exporting.graph import OPSET, Graph
    from speech.exporting.networks import network_outputs

    if not isinstance(model.extractor, Filterbank):
        raise CheckpointError("a pretrained encoder cannot be exported. Train on fbank or mfcc.")
    if sum(weight.numel() for weight in model.network.parameters()) > _MOST_PARAMETERS:
        raise CheckpointError(f"has over {_MOST_PARAMETERS:,} parameters. Train a smaller network.")
    graph, phones = Graph(), OutputSymbols(model.inventory).labels
    samples = graph.new("samples")
    frames = network_input(graph.Squeeze(samples, [0]), model.extractor, model.cmvn)
    outputs = network_outputs(frames, model.network, model.extractor.network_input_sizes[1])
    scores = graph.rename(log_probs(outputs, model.head), LOG_PROBS)
    result = graph.rename(graph.Unsqueeze(posteriors(scores, model.head), [0]), "probabilities")
    proto = helper.make_model_gen_version(
        graph.finished({samples: (1, "samples")}, {result: (1, "frames", len(phones))}),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="timit-speech",
    )
    proto.functions.extend(graph.functions)
    metadata = {
        "phones": phones,
        "sample_rate": SAMPLE_RATE,
        "hop_seconds": model.grid.hop / SAMPLE_RATE,
        "first_frame_seconds": model.grid.offset / SAMPLE_RATE,
        **decoding_metadata(model),
    }
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    return proto


def _largest_difference(content: bytes, model: Model) -> float:
    symbols, largest, session = OutputSymbols(model.inventory), 0.0, None
    for samples in map(_buzz, CHECKED_SECONDS):
        seconds = len(samples) / SAMPLE_RATE
        expected = symbols.merge(model.head.posteriors(model.compute_log_probs(samples)))
        try:
            if session is None:  # Loading may fail as running may.
                session = import_runtime("Exporting")(content)
            found = session.run(None, {"samples": samples[None]})[0][0]
        except Exception as error:  # Its errors share no other base.
            raise CheckpointError(
                f"ONNX Runtime cannot run its network on {seconds:g} s of audio ({error}). "
                "Build the network from layers that torch can export for any length."
            ) from error
        difference = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
        if not difference <= TOLERANCE:
            raise CheckpointError(
                f"on {seconds:g} s of audio, ONNX Runtime's posteriors differ from the model's by "
                f"{difference:.2g}. A network or head of your own must act alike for every length, "
                "and keep the usual posteriors. If you changed a built-in network, make the same "
                "change in speech/exporting/networks.py."
            )
        largest = max(largest, float(difference))
    return largest


def _buzz(seconds: float) -> np.ndarray:
    """Like speech in its syllables, its moving pitch and its hiss."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    voice = np.cumsum(140 + 40 * np.sin(5 * times)) / SAMPLE_RATE % 1 - 0.5
    hiss, beat = np.random.default_rng(0).standard_normal(len(times)), np.sin(23 * times)
    return (0.2 * voice * beat.clip(min=0) + 0.02 * hiss * (0.05 - beat.clip(max=0))).astype(
        np.float32
    )
