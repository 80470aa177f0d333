"""The networks as their papers state them, one utterance and one frame at a time.

The fast implementations are compared with these.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

from speech.networks.kernels import run_recurrence
from speech.networks.packing import Packing


class RecurrenceProblem(NamedTuple):
    """Arguments for `run_recurrence`, with the two ways to compute its result."""

    inputs: torch.Tensor  # (total_frames, weight_sets, 2 * hidden_size)
    weight: torch.Tensor  # (weight_sets, 2 * hidden_size, hidden_size)
    mask: torch.Tensor  # (directions, batch, hidden_size)
    lengths: list[int]

    @property
    def leaves(self):
        """The tensors whose gradients are compared."""
        return [self.inputs, self.weight]

    def run(self, cell, backend="auto", device=None):
        """Return the states that `run_recurrence` computes, on `device` if one is given."""
        device = device or self.inputs.device
        inputs, weight, mask = (t.to(device) for t in (self.inputs, self.weight, self.mask))
        packing = Packing(self.lengths, max(self.lengths), device)
        return run_recurrence(cell, inputs, weight, mask, packing, backend=backend)

    def run_reference(self, cell):
        """Return the states that the cell's equations give in float64."""
        utterances = self.inputs.double().split(self.lengths)
        masks = self.mask.double().unbind(1)
        outputs = []
        for utterance, mask in zip(utterances, masks, strict=True):
            outputs.append(_run_utterance(cell, utterance, self.weight.double(), mask))
        return torch.cat(outputs)


def make_recurrence_problem(lengths, hidden_size, directions, weight_sets, dtype, device="cpu"):
    """Return random inputs, weights and a dropout mask."""
    options = {"dtype": dtype, "device": device}
    inputs = torch.randn(sum(lengths), weight_sets, 2 * hidden_size, **options)
    weight = torch.randn(weight_sets, 2 * hidden_size, hidden_size, **options)
    weight /= 2 * hidden_size**0.5
    mask = functional.dropout(torch.ones(directions, len(lengths), hidden_size, **options), 0.25)
    return RecurrenceProblem(inputs.requires_grad_(), weight.requires_grad_(), mask, lengths)


def _run_utterance(cell, inputs, weight, mask):
    """Return one utterance's states in all directions, (frames, directions * hidden_size)."""
    forward_states = _run_cell(cell, inputs[:, 0], weight[0], mask[0])
    if len(mask) == 1:
        return forward_states
    # The last set of weights is also the first, if the directions share them.
    backward_states = _run_cell(cell, inputs[:, -1].flip(0), weight[-1], mask[1]).flip(0)
    return torch.cat([forward_states, backward_states], dim=1)


def _run_cell(cell, inputs, weight, mask):
    """Return the minimal cell's state after each frame of `inputs`."""
    activation = torch.tanh if cell.tanh else torch.relu
    h = inputs.new_zeros(weight.shape[1])
    states = []
    for x in inputs:
        product = weight @ h
        if cell.layer_norm:
            product = (product - product.mean()) / (product.var(unbiased=False) + 1e-5).sqrt()
        update, candidate = (x + product).chunk(2)
        z = torch.sigmoid(update)
        c = activation(candidate) * mask
        h = z * h + (1 - z) * c
        states.append(h)
    return torch.stack(states)


def run_reference_cbhg(network, features):
    """Run the weights of `network` through torch's operations, on one (frames, input_dim)."""

    def convolve(x, kernel, norm):
        """`x` is (1, channels, frames), and `kernel` is (outputs, inputs, width)."""
        width = kernel.shape[2]
        x = functional.conv1d(functional.pad(x, (width // 2, (width - 1) // 2)), kernel)
        statistics = (None, None) if network.training else (norm.running_mean, norm.running_var)
        return functional.batch_norm(x, *statistics, norm.weight, norm.bias, network.training)

    x = features
    for layer in network.prenet:
        if isinstance(layer, torch.nn.Linear):
            x = layer(x).relu()
    prenet_output = x.T[None]

    bank_outputs = []
    for kernel, norm in zip(network.bank.kernels, network.bank.norms, strict=True):
        bank_outputs.append(convolve(prenet_output, kernel.permute(0, 2, 1), norm).relu())
    x = torch.cat(bank_outputs, dim=1)
    x = functional.max_pool1d(functional.pad(x, (0, 1), value=-torch.inf), 2, stride=1)

    first = network.first_projection
    second = network.second_projection
    x = convolve(x, first.kernel.permute(1, 2, 0), first.norm).relu()
    x = convolve(x, second.kernel.permute(1, 2, 0), second.norm)
    x = (x + prenet_output).mT
    for highway in network.highways:
        gate = highway.gate(x).sigmoid()
        x = gate * highway.transform(x).relu() + (1 - gate) * x
    states, _ = network.recurrence.gru(x)
    return network.output(states)[0]


def pair_with_gradients(actual, expected, leaves):
    """Return the pair of outputs, and then the pair of their gradients for each leaf."""
    grad_output = torch.randn_like(expected)
    actual_results = [actual, *torch.autograd.grad(actual, leaves, grad_output)]
    expected_results = [expected, *torch.autograd.grad(expected, leaves, grad_output)]
    return list(zip(actual_results, expected_results, strict=True))


def assert_same_with_gradients(actual, expected, leaves, tolerance):
    """Compare two outputs and their gradients. `tolerance` grows with values that exceed 1."""
    for actual_result, expected_result in pair_with_gradients(actual, expected, leaves):
        scale = max(1, expected_result.abs().max().item())
        torch.testing.assert_close(actual_result, expected_result, rtol=0, atol=tolerance * scale)
