"""The parts of an exported file that torch's exporter traces from the model's own torch code.

    samples --trace_features--> features --network--> outputs --trace_head--> posteriors

The first and the last step are the code that `speech.load_model` runs, so a change to the features
or to the posteriors reaches the file by itself. `trace_network` is for a custom network. The
built-in networks are in networks.py.

Each function adds its step to the graph of the `Value` that it gets. It runs the code once on an
example, whose length is symbolic, so the result works for an utterance of any length.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.audio import SAMPLE_RATE
from speech.decoding.posteriors import CTCScores, PhoneScores
from speech.errors import CheckpointError
from speech.exporting.graph import OPSET, Value
from speech.features.cmvn import CMVN
from speech.features.filterbank import Filterbank
from speech.heads.head import Head
from speech.model.differentiable import compute_network_input, merge_posteriors
from speech.networks.interface import get_stride
from speech.text.inventory import OutputSymbols

# The lengths of the examples. They must not be very short, as torch treats a size of 1 as fixed.
_EXAMPLE_SAMPLES = 3 * SAMPLE_RATE
_EXAMPLE_OUTPUT_FRAMES = 101


def trace_features(samples: Value, filterbank: Filterbank, cmvn: CMVN) -> Value:
    """Add the features, CMVN and frame stacking: (samples,) -> (frames, network inputs)."""
    extractor = _ConvolvingFilterbank(filterbank)
    mean = torch.from_numpy(cmvn.mean)
    deviation = torch.from_numpy(cmvn.deviation)
    module = _Function(lambda waveform: compute_network_input(waveform, extractor, mean, deviation))
    example = torch.zeros(_EXAMPLE_SAMPLES)
    # An ordinary call fills the caches of the high-pass filter and the mel filters. That fails
    # during tracing, where a tensor has no values and numba cannot compile.
    module(example)
    (features,) = _trace(module, samples, example)
    return features


class _ConvolvingFilterbank(Filterbank):
    """A copy of a filterbank that computes its Fourier transform as a convolution.

    Every ONNX runtime has the operator Conv. Not all have DFT, and ONNX Runtime's is slower.
    """

    def __init__(self, filterbank: Filterbank) -> None:
        mel_filters = filterbank.state_dict()["filters"]
        super().__init__(filterbank.settings, mel_filters, filterbank.device)
        # The transform is linear, so row i of its matrix is the transform of window sample i.
        transform = np.fft.rfft(np.diag(self.window.double().numpy()))
        real_transform = transform.view(np.float64)  # Each bin's real and imaginary part in turn.
        # (2 * bins, 1, fft_size)
        self._kernels = torch.tensor(real_transform.T[:, None], dtype=torch.float32)

    def compute_stft(self, waveform: Tensor) -> Tensor:
        """Return what `Filterbank.compute_stft` does."""
        padding = self.settings.fft_size // 2
        spectrum = functional.conv1d(
            waveform[None, None], self._kernels, stride=self.settings.hop, padding=padding
        )
        # With `spectrum[0]` here, the caller's in-place square would be traced as a slow scatter.
        return spectrum.squeeze(0).T


def trace_head(outputs: Value, head: Head) -> tuple[Value, Value]:
    """Add the head, given the network's (frames, head.width) outputs.

    Return its log probabilities, in the same shape, and the (1, frames, phones) posteriors. In
    those, the classes with the same phone name are added up.
    """
    merge_matrix = torch.from_numpy(OutputSymbols(head.inventory).merge_matrix)
    # `OnnxModel` computes posteriors with one of these two classes. So that class's method is
    # traced, even if the head overrides it. `export` refuses the file if that changes the result.
    scores_class = CTCScores if isinstance(head, CTCScores) else PhoneScores

    def run_head(utterance_outputs: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = head.log_probs(utterance_outputs[None])
        class_posteriors = scores_class.tensor_posteriors(head, log_probs)
        return log_probs[0], merge_posteriors(class_posteriors, merge_matrix)

    example = torch.zeros(_EXAMPLE_OUTPUT_FRAMES, head.width)
    log_probs, posteriors = _trace(_Function(run_head), outputs, example)
    return log_probs, posteriors


def trace_network(features: Value, network: nn.Module, input_dim: int) -> Value:
    """Add a custom network: (frames, input_dim) -> (frames / stride, outputs), rounded up.

    A network may lose frames at the end, as a convolution without padding does. As in
    `run_network` in speech/networks/interface.py, its last output frame is repeated in their place.
    """
    stride = get_stride(network)
    example = torch.zeros(_EXAMPLE_OUTPUT_FRAMES * stride, input_dim)
    try:
        outputs, declared_length = _trace(_SingleUtteranceNetwork(network), features, example)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CheckpointError(
            f"torch cannot export its network for any length ({cause}). Its forward method must "
            "not read tensors' values in Python, as `.tolist()` and packed sequences do."
        ) from error

    graph = features.graph
    expected_length = (features.count_rows() + (stride - 1)) // stride
    frame_indices = graph.Range(0, graph.Squeeze(expected_length), 1)
    last_valid_index = graph.Min(declared_length, outputs.count_rows()) - 1
    return graph.Gather(outputs, graph.Min(frame_indices, last_valid_index))


class _SingleUtteranceNetwork(nn.Module):
    """Calls a network, which takes a batch and its lengths, on the frames of one utterance."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (output frames, outputs) result, and its (1,) declared length."""
        lengths = torch.full((1,), frames.shape[0])
        result = self.network(frames[None], lengths)
        outputs, output_lengths = result if isinstance(result, tuple) else (result, lengths)
        return outputs[0], output_lengths


class _Function(nn.Module):
    """A function of one tensor as a module, because torch exports only modules."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, tensor: Tensor) -> Any:
        """Call the function."""
        return self.function(tensor)


def _trace(module: nn.Module, module_input: Value, example: Tensor) -> list[Value]:
    """Add what `module` computes from `module_input` to its graph, and return the outputs.

    `example` has the shape of the input, whose first axis may have any other size at run time.
    """
    with _silence_exporter():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # torch notes each node's stack trace, which is long and has the paths of this computer in it.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return module_input.graph.include(model, module_input)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's log messages and warnings, which are about its own internals."""
    previously_disabled_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previously_disabled_level)
