"""The built-in networks, CBHG and the minimal GRU, written in ONNX operators.

torch's exporter cannot trace them, because they loop over time in compiled kernels and read a
batch's lengths in Python. So each function here repeats the `forward` of one class in
speech/networks, for a single utterance in evaluation mode: without padding and without dropout. If
you change a built-in network, make the same change here. Until you do, `export` finds the
difference and refuses the file.

Between layers, a value is (frames, channels). graph.py explains the notation. ONNX lists `pads` as
the padding before each axis, followed by the padding after each axis.
"""

import torch
from torch import Tensor, nn

from speech.exporting.graph import Value
from speech.networks.cbhg import CBHGNet, Highway
from speech.networks.frontend import ConvFrontEnd
from speech.networks.kernels.operands import LAYER_NORM_EPSILON
from speech.networks.layers import BidirectionalGRU, ConvBank, ConvProjection
from speech.networks.mgru import CONTEXT_FRAMES, MinimalGRULayer, MinimalGRUNet, Ungrouping

# torch orders a GRU's weights as reset gate, update gate, candidate. ONNX swaps the first two.
_ONNX_GRU_GATE_ORDER = [1, 0, 2]


def add_cbhg(features: Value, network: CBHGNet) -> Value:
    """Add `CBHGNet.forward` to the graph: (frames, input_dim) -> (frames, output_dim)."""
    graph = features.graph
    x = features
    if network.front_end is not None:
        x = _add_front_end(x, network.front_end)
    for layer in network.prenet:
        if isinstance(layer, nn.Linear):  # A ReLU and a dropout layer follow each of these.
            x = graph.Relu(_add_linear(x, layer))
    prenet_output = x

    x = _add_conv_bank(prenet_output, network.bank)
    if network.pooling:
        x = _add_max_pool(x)
    x = graph.Relu(_add_conv_projection(x, network.first_projection))
    x = _add_conv_projection(x, network.second_projection)
    x = x + prenet_output

    for highway in network.highways:
        assert isinstance(highway, Highway)
        x = _add_highway(x, highway)
    x = _add_bidirectional_gru(x, network.recurrence)
    for upper_recurrence in network.upper_recurrences:
        assert isinstance(upper_recurrence, BidirectionalGRU)
        x = x + _add_bidirectional_gru(x, upper_recurrence)
    return _add_linear(x, network.output)


def _add_conv_bank(x: Value, bank: ConvBank) -> Value:
    """Add a convolution of each width, with batch norm and ReLU, and concatenate the results."""
    outputs = [
        _add_batch_norm(_add_convolution(x, kernel), norm)
        for kernel, norm in zip(bank.kernels, bank.norms, strict=True)
    ]
    return x.graph.Relu(x.graph.Concat(*outputs, axis=1))


def _add_max_pool(x: Value) -> Value:
    """Add the maximum of each frame and the next. The last frame stays as it is."""
    with_last_frame_repeated = x.graph.Pad(x, [0, 0, 1, 0], mode="edge")
    return x.graph.Max(x, with_last_frame_repeated[1:])


def _add_conv_projection(x: Value, projection: ConvProjection) -> Value:
    """Add a convolution of width 3, with batch norm."""
    kernel = projection.kernel.transpose(0, 1)  # The layer stores the width first.
    return _add_batch_norm(_add_convolution(x, kernel), projection.norm)


def _add_highway(x: Value, highway: Highway) -> Value:
    """Add a highway layer, whose gate mixes each frame with a transform of it."""
    gate = x.graph.Sigmoid(_add_linear(x, highway.gate))
    transformed = x.graph.Relu(_add_linear(x, highway.transform))
    return x + gate * (transformed - x)


def _add_bidirectional_gru(x: Value, layer: BidirectionalGRU) -> Value:
    """Add ONNX's own GRU operator: (frames, channels) -> (frames, 2 * hidden_size)."""
    gru = layer.gru
    biases = [_stack_gru_directions(gru, "bias_ih"), _stack_gru_directions(gru, "bias_hh")]
    states = x.graph.GRU(
        x.reshape(0, 1, -1),  # (frames, batch, channels)
        _stack_gru_directions(gru, "weight_ih"),
        _stack_gru_directions(gru, "weight_hh"),
        torch.cat(biases, dim=1),
        direction="bidirectional",
        hidden_size=gru.hidden_size,
        linear_before_reset=1,  # As in torch, the reset gate follows the recurrent product.
    )
    return states.reshape(0, -1)  # from (frames, directions, batch, hidden_size)


def _stack_gru_directions(gru: nn.GRU, name: str) -> Tensor:
    """Return a parameter of both directions, (2, 3 * hidden_size, ...), in ONNX's gate order."""
    forward = gru.get_parameter(f"{name}_l0")
    backward = gru.get_parameter(f"{name}_l0_reverse")
    by_gate = torch.stack([forward, backward]).unflatten(1, (3, -1))
    return by_gate[:, _ONNX_GRU_GATE_ORDER].flatten(1, 2)


def add_minimal_gru(features: Value, network: MinimalGRUNet, input_dim: int) -> Value:
    """Add `MinimalGRUNet.forward` to the graph: (frames, input_dim) -> (frames, output_dim).

    A network with `ungrouping` joins consecutive frames into groups, runs its recurrent layers on
    the groups, and then returns to one vector for each frame.
    """
    x = features
    if network.ungrouping is not None:
        x = _add_grouping(x, network.ungrouping.group_size, input_dim)
    if network.front_end is not None:
        x = _add_front_end(x, network.front_end)
    for layer in network.layers:
        assert isinstance(layer, MinimalGRULayer)
        x = _add_minimal_gru_layer(x, layer)
    if network.ungrouping is not None:
        x = _add_ungrouping(x, features, network.ungrouping)
    return _add_linear(x, network.output)


def _add_minimal_gru_layer(x: Value, layer: MinimalGRULayer) -> Value:
    """Add one layer: (frames, channels) -> (frames, directions * hidden_size)."""
    graph = x.graph
    # `gate_size` covers the update gate and the candidate state together.
    weight_set_count, gate_size, _ = layer.recurrent.shape
    projected = _add_batch_norm(_add_linear(x, layer.project), layer.norm)
    projected = projected.reshape(-1, weight_set_count, gate_size)

    states = []
    for direction in range(layer.directions):
        weight_set = direction % weight_set_count  # Both directions may share one set.
        input_terms = graph.Gather(projected, weight_set, axis=1)
        states.append(_add_recurrence(input_terms, layer, weight_set, direction))
    return graph.Concat(*states, axis=1)


def _add_recurrence(
    input_terms: Value, layer: MinimalGRULayer, weight_set: int, direction: int
) -> Value:
    """Add the loop over time, as a Scan operator. Direction 0 runs forwards, and 1 backwards.

    `input_terms` is the layer's input after its projection and batch norm, in the shape
    (frames, 2 * hidden_size). The result is (frames, hidden_size). `MinimalGRULayer` has the
    equations.
    """
    recurrent_weight = layer.recurrent[weight_set]
    gate_size, hidden_size = recurrent_weight.shape

    step = input_terms.graph.new_subgraph()  # The graph that Scan runs for each frame.
    state = step.new_value()
    input_term = step.new_value()
    recurrent_term = state @ recurrent_weight.T
    if layer.cell.layer_norm:
        unit_scale = torch.ones(gate_size)
        recurrent_term = step.LayerNormalization(
            recurrent_term, unit_scale, epsilon=LAYER_NORM_EPSILON
        )
    update_term, candidate_term = step.add_node(
        "Split", input_term + recurrent_term, output_count=2, num_outputs=2
    )
    candidate = step.Tanh(candidate_term) if layer.cell.tanh else step.Relu(candidate_term)
    next_state = candidate + step.Sigmoid(update_term) * (state - candidate)
    # Scan passes a step's first output on to the next step, and collects its second output.
    step_proto = step.to_proto(
        inputs={state: [hidden_size], input_term: [gate_size]},
        outputs={next_state: [hidden_size], step.Identity(next_state): [hidden_size]},
    )

    initial_state = torch.zeros(hidden_size)
    _final_state, states = input_terms.graph.add_node(
        "Scan",
        initial_state,
        input_terms,
        output_count=2,
        body=step_proto,
        num_scan_inputs=1,
        scan_input_directions=[direction],
        scan_output_directions=[direction],
    )
    return states


def _add_grouping(x: Value, group_size: int, channels: int) -> Value:
    """Add `join_frames`: (frames, channels) -> (groups, group_size * channels)."""
    graph = x.graph
    # The last group is filled with `-frames % group_size` frames of zeros.
    missing_count = graph.Mod(graph.Neg(x.count_rows()), group_size)
    pads = graph.Concat([0, 0], missing_count, [0], axis=0)
    return graph.Pad(x, pads).reshape(-1, group_size * channels)


def _add_ungrouping(group_states: Value, features: Value, ungrouping: Ungrouping) -> Value:
    """Add `Ungrouping.forward`, which gives one vector for each frame of `features`.

    Its layer `shares` maps a group's state to one vector for each frame of the group. Its layer
    `nearby` is a convolution over `CONTEXT_FRAMES` frames of the features.
    """
    output_dim = ungrouping.nearby.out_features
    upsampled = _add_linear(group_states, ungrouping.shares).reshape(-1, output_dim)
    from_group = upsampled[: features.count_rows()]
    kernel = ungrouping.nearby.weight.unflatten(1, (CONTEXT_FRAMES, -1))
    from_features = _add_convolution(features, kernel)
    return features.graph.Relu(_add_batch_norm(from_group + from_features, ungrouping.norm))


def _add_front_end(x: Value, front_end: ConvFrontEnd) -> Value:
    """Add the 2-D convolutions that either network may begin with."""
    graph = x.graph
    bins = front_end.bins
    image = x.reshape(0, -1, bins).permute(1, 0, 2)  # (channels, frames, bins)
    for convolution, norm in zip(front_end.convolutions, front_end.norms, strict=True):
        convolved = graph.Conv(graph.Unsqueeze(image, [0]), convolution.weight, pads=[1, 1, 1, 1])
        pooled = graph.MaxPool(convolved, kernel_shape=[1, 2], strides=[1, 2])
        bins //= 2  # The pooling halves the frequency axis.
        x = graph.Flatten(pooled.permute(0, 2, 3, 1), axis=2)  # (frames, bins * channels)
        x = graph.Relu(_add_batch_norm(x, norm))
        image = x.reshape(0, bins, -1).permute(2, 0, 1)
    return x


def _add_convolution(x: Value, kernel: Tensor) -> Value:
    """Add a convolution over time, whose window begins `width // 2` frames before each frame.

    `kernel` is (output channels, width, input channels).
    """
    output_channels, width, input_channels = kernel.shape
    channels_first = x.permute(1, 0).reshape(1, input_channels, -1)
    convolved = x.graph.Conv(channels_first, kernel.mT, pads=[width // 2, (width - 1) // 2])
    return convolved.reshape(output_channels, -1).permute(1, 0)


def _add_linear(x: Value, layer: nn.Linear) -> Value:
    """Add a linear layer."""
    product = x @ layer.weight.T
    return product if layer.bias is None else product + layer.bias


def _add_batch_norm(x: Value, norm: nn.Module) -> Value:
    """Add a batch norm with the running statistics from training."""
    assert isinstance(norm, nn.BatchNorm1d)
    return x.graph.BatchNormalization(
        x, norm.weight, norm.bias, norm.running_mean, norm.running_var, epsilon=norm.eps
    )
