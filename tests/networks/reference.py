"""The networks as their papers state them, one utterance and one frame at a time."""

import torch
from torch.nn import functional


def plain_recurrence(cell, inputs, weight, mask, lengths):
    directions, outputs = len(mask), []
    for row, utterance in enumerate(inputs.split(lengths)):
        both = []
        for direction in range(directions):
            own = direction % len(weight)
            x = utterance[:, own].flip(0) if direction else utterance[:, own]
            h, states = x.new_zeros(weight.shape[2]), []
            for frame in x:
                product = weight[own] @ h
                if cell.layer_norm:
                    product = (product - product.mean()) / (
                        product.var(unbiased=False) + 1e-5
                    ).sqrt()
                update, candidate = (frame + product).chunk(2)
                z = torch.sigmoid(update)
                c = (torch.tanh if cell.tanh else torch.relu)(candidate) * mask[direction, row]
                h = z * h + (1 - z) * c
                states.append(h)
            both.append(torch.stack(states[::-1] if direction else states))
        outputs.append(torch.cat(both, dim=1))
    return torch.cat(outputs)


def plain_cbhg(net, features):
    """`net`'s weights in stock layers, for one utterance of (frames, dim)."""

    def convolve(x, kernel, norm):  # kernel: (out, in, width)
        width = kernel.shape[2]
        y = functional.conv1d(functional.pad(x, (width // 2, (width - 1) // 2)), kernel)
        statistics = (None, None) if net.training else (norm.running_mean, norm.running_var)
        return functional.batch_norm(y, *statistics, norm.weight, norm.bias, net.training)

    residual = net.prenet(features).T[None]
    pairs = zip(net.bank.kernels, net.bank.norms, strict=True)
    x = torch.cat([convolve(residual, k.permute(0, 2, 1), norm).relu() for k, norm in pairs], dim=1)
    x = functional.max_pool1d(functional.pad(x, (0, 1), value=-torch.inf), 2, stride=1)
    first, second = net.first_projection, net.second_projection
    x = convolve(x, first.kernel.permute(1, 2, 0), first.norm).relu()
    x = (convolve(x, second.kernel.permute(1, 2, 0), second.norm) + residual).mT
    for highway in net.highways:
        gate = highway.gate(x).sigmoid()
        x = gate * highway.transform(x).relu() + (1 - gate) * x
    return net.output(net.recurrence.gru(x)[0])[0]


def recurrence_case(lengths, hidden, directions, sets, dtype, device="cpu"):
    """Random inputs, weight and dropout mask, with their packing."""
    from speech.networks.packing import Packing

    options = {"dtype": dtype, "device": device}
    inputs = torch.randn(sum(lengths), sets, 2 * hidden, **options).requires_grad_()
    weight = (torch.randn(sets, 2 * hidden, hidden, **options) / (2 * hidden**0.5)).requires_grad_()
    mask = functional.dropout(torch.ones(directions, len(lengths), hidden, **options), 0.25)
    packing = Packing(
        torch.empty(len(lengths), max(lengths), 0, device=device), torch.tensor(lengths)
    )
    return inputs, weight, mask, packing


def assert_same_with_gradients(actual, expected, leaves, tolerance):
    probe = torch.randn_like(expected)
    found = [actual, *torch.autograd.grad(actual, leaves, probe)]
    wanted = [expected, *torch.autograd.grad(expected, leaves, probe)]
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(
            one, other, rtol=0, atol=tolerance * max(1, other.abs().max().item())
        )
