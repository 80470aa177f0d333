"""The optimisers, and the learning rate at each step."""

import copy

import pytest
import torch
from torch import nn, optim

from speech.training.optimization import build_optimizer, compute_learning_rate
from speech.training.settings import OptimizerSettings

STOCK = {
    "adamw": lambda groups: optim.AdamW(groups, 0.1, (0.9, 0.99)),
    "adam": lambda groups: optim.Adam(groups, 0.1, (0.9, 0.99)),
    "rmsprop": lambda groups: optim.RMSprop(groups, 0.1, momentum=0.9),
    "sgd": lambda groups: optim.SGD(groups, 0.1, momentum=0.9),
}


@pytest.mark.parametrize("name", STOCK)
def test_steps_and_state_equal_those_of_the_stock_optimizer(name):
    network = nn.Linear(3, 2)
    reference = copy.deepcopy(network)
    inputs = torch.randn(5, 3)
    settings = OptimizerSettings(name, lr=0.1, weight_decay=0.2)
    groups = [{"params": [reference.weight], "weight_decay": 0.2}]
    stock = STOCK[name]([*groups, {"params": [reference.bias], "weight_decay": 0}])
    state = build_optimizer(settings, network, head=nn.Identity()).state_dict()
    for _ in range(3):
        restored = build_optimizer(settings, network, head=nn.Identity())
        restored.load_state_dict(state)
        for module, optimizer in ((network, restored), (reference, stock)):
            optimizer.zero_grad()
            module(inputs).square().sum().backward()
            optimizer.step()
        state = restored.state_dict()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
    torch.testing.assert_close(state["state"], stock.state_dict()["state"])


def test_the_rate_warms_up_linearly_and_then_follows_a_cosine():
    settings = OptimizerSettings(lr=1.0, warmup_epochs=2, final_lr_ratio=0.1)
    steps_per_epoch = 5
    total_steps = 110
    rates = [
        compute_learning_rate(settings, step, steps_per_epoch, total_steps)
        for step in (1, 5, 10, 60, 110)
    ]
    assert rates == pytest.approx([0.1, 0.5, 1, 0.55, 0.1])
