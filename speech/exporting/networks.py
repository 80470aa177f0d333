"""A network in ONNX, from (frames, inputs) to (frames, outputs).

Torch cannot export the compiled loops of the built-in networks, so those are written out here.
"""

import logging
import warnings

import torch
from torch import Tensor, nn

from speech.errors import CheckpointError, import_extra
from speech.exporting.tracing import stacked
from speech.exporting.graph import OPSET, Value
from speech.networks.cbhg import CBHGNet
from speech.networks.frontend import ConvFrontEnd
from speech.networks.grouping import CONTEXT_FRAMES
from speech.networks.interface import get_stride
from speech.networks.kernels.operands import LAYER_NORM_EPSILON
from speech.networks.layers import ConvProjection
from speech.networks.mgru import MinimalGRULayer, MinimalGRUNet


def network_outputs(frames: Value, network: nn.Module, input_dim: int) -> Value:
    if type(network) is MinimalGRUNet:
        return _minimal_gru(frames, network, input_dim)
    if type(network) is CBHGNet:
        return _cbhg(frames, network)
    return _exported_by_torch(frames, network, input_dim)


def _linear(frames: Value, layer: nn.Module) -> Value:
    assert isinstance(layer, nn.Linear)
    product = frames @ layer.weight.T
    return product if layer.bias is None else product + layer.bias


def _normed(frames: Value, norm: nn.Module) -> Value:
    assert isinstance(norm, nn.BatchNorm1d)
    parameters = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return frames.graph.BatchNormalization(frames, *parameters, epsilon=norm.eps)


def _convolved(frames: Value, kernel: Tensor) -> Value:
    """`kernel` is (channels, width, inputs), and begins `width // 2` frames before its own."""
    graph, (channels, width, inputs) = frames.graph, kernel.shape
    rows = frames.permute(1, 0).reshape(1, inputs, -1)
    convolved = graph.Conv(rows, kernel.mT, pads=[width // 2, (width - 1) // 2])
    return convolved.reshape(channels, -1).permute(1, 0)


def _minimal_gru(inputs: Value, network: MinimalGRUNet, input_dim: int) -> Value:
    graph, ungrouping = inputs.graph, network.ungrouping
    frames = stacked(inputs, ungrouping.group_size, input_dim, "constant") if ungrouping else inputs
    if network.front_end is not None:
        frames = _front_end(frames, network.front_end)
    for layer in network.layers:
        assert isinstance(layer, MinimalGRULayer)
        sets, gates, _ = layer.recurrent.shape
        projected = _normed(_linear(frames, layer.project), layer.norm).reshape(-1, sets, gates)
        own = (graph.Gather(projected, way % sets, axis=1) for way in range(layer.directions))
        frames = graph.Concat(*(_scan(x, layer, way) for way, x in enumerate(own)), axis=1)
    if ungrouping:
        shares = _linear(frames, ungrouping.shares).reshape(-1, ungrouping.nearby.out_features)
        nearby = _convolved(inputs, ungrouping.nearby.weight.unflatten(1, (CONTEXT_FRAMES, -1)))
        frames = graph.Relu(_normed(shares[: inputs.length()] + nearby, ungrouping.norm))
    return _linear(frames, network.output)


def _front_end(frames: Value, front_end: ConvFrontEnd) -> Value:
    graph, bins = frames.graph, front_end.bins
    image = frames.reshape(0, -1, bins).permute(1, 0, 2)  # (channels, frames, bins)
    for convolution, norm in zip(front_end.convolutions, front_end.norms, strict=True):
        image = graph.Conv(graph.Unsqueeze(image, [0]), convolution.weight, pads=[1] * 4)
        image, bins = graph.MaxPool(image, kernel_shape=[1, 2], strides=[1, 2]), bins // 2
        frames = graph.Relu(_normed(graph.Flatten(image.permute(0, 2, 3, 1), axis=2), norm))
        image = frames.reshape(0, bins, -1).permute(2, 0, 1)
    return frames


def _scan(inputs: Value, layer: MinimalGRULayer, direction: int) -> Value:
    """One direction of the minimal cell. 1 runs backwards."""
    weight, body = layer.recurrent[direction % len(layer.recurrent)], inputs.graph.body()
    (gates, hidden), state, own = weight.shape, body.new(), body.new()
    product = state @ weight.T
    if layer.cell.layer_norm:
        product = body.LayerNormalization(product, [1.0] * gates, epsilon=LAYER_NORM_EPSILON)
    update, candidate = body.node("Split", 2, own + product, num_outputs=2)
    candidate = (body.Tanh if layer.cell.tanh else body.Relu)(candidate)
    new = candidate + body.Sigmoid(update) * (state - candidate)
    outputs = dict.fromkeys((new, body.Identity(new)), (hidden,))
    return inputs.graph.node(
        "Scan",
        2,
        [0.0] * hidden,
        inputs,
        body=body.finished({state: (hidden,), own: (gates,)}, outputs),
        num_scan_inputs=1,
        scan_input_directions=[direction],
        scan_output_directions=[direction],
    )[1]


def _cbhg(residual: Value, network: CBHGNet) -> Value:
    def projected(frames: Value, projection: ConvProjection) -> Value:
        return _normed(_convolved(frames, projection.kernel.transpose(0, 1)), projection.norm)

    graph, bank = residual.graph, network.bank
    if network.front_end is not None:
        residual = _front_end(residual, network.front_end)
    for layer in network.prenet:
        if isinstance(layer, nn.Linear):
            residual = graph.Relu(_linear(residual, layer))
    parts = map(_normed, (_convolved(residual, kernel) for kernel in bank.kernels), bank.norms)
    frames = graph.Concat(*parts, axis=1)
    if network.pooling:
        frames = graph.Max(frames, graph.Pad(frames, [0, 0, 1, 0], mode="edge")[1:])
    frames = graph.Relu(projected(graph.Relu(frames), network.first_projection))
    frames = projected(frames, network.second_projection) + residual
    for highway in network.highways:
        gate, changed = (_linear(frames, highway.get_submodule(n)) for n in ("gate", "transform"))
        frames += graph.Sigmoid(gate) * (graph.Relu(changed) - frames)
    frames = _gru(frames, network.recurrence.gru)
    for upper in network.upper_recurrences:
        assert isinstance(upper.gru, nn.GRU)
        frames += _gru(frames, upper.gru)
    return _linear(frames, network.output)


def _gru(frames: Value, gru: nn.GRU) -> Value:
    def both_ways(name: str) -> Tensor:
        """ONNX has the update gate before the reset gate."""
        own = torch.stack([gru.get_parameter(name + way) for way in ("_l0", "_l0_reverse")])
        return own.unflatten(1, (3, -1))[:, [1, 0, 2]].flatten(1, 2)

    states = frames.graph.GRU(
        frames.reshape(0, 1, -1),
        both_ways("weight_ih"),
        both_ways("weight_hh"),
        torch.cat([both_ways("bias_ih"), both_ways("bias_hh")], dim=1),
        direction="bidirectional",
        hidden_size=gru.hidden_size,
        linear_before_reset=1,
    )
    return states.reshape(0, -1)


class _OneUtterance(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        lengths = torch.full((1,), frames.shape[0])
        result = self.network(frames[None], lengths)
        outputs, lengths = result if isinstance(result, tuple) else (result, lengths)
        return outputs[0], lengths


def _exported_by_torch(frames: Value, network: nn.Module, input_dim: int) -> Value:
    """As in `run_network`, the last frame stands in for those that a network loses."""
    import_extra("onnxscript", "onnx", "Exporting your own network")
    graph, stride, silenced = frames.graph, get_stride(network), logging.root.manager.disable
    logging.disable(logging.ERROR)  # The exporter tells at length of its own inner workings.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _OneUtterance(network).eval(),
                (torch.zeros(101 * stride, input_dim),),
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CheckpointError(
            f"torch cannot export its network for any length ({cause}). Its forward method must "
            "not read tensors' values in Python, as `.tolist()` and packed sequences do."
        ) from error
    finally:
        logging.disable(silenced)
    assert program is not None
    outputs, given = graph.include(program.model_proto, frames)
    rows = graph.Range(0, graph.Squeeze((frames.length() + (stride - 1)) / stride), 1)
    return graph.Gather(outputs, graph.Min(rows, given - 1, outputs.length() - 1))
