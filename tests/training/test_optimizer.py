import copy

import pytest
import torch
from torch import nn, optim

from speech.training.optimizer import build_optimizer
from speech.training.settings import OptimizerSettings

STOCK = {
    "adamw": lambda groups: optim.AdamW(groups, 0.1, (0.9, 0.99)),
    "adam": lambda groups: optim.Adam(groups, 0.1, (0.9, 0.99)),
    "rmsprop": lambda groups: optim.RMSprop(groups, 0.1, momentum=0.9),
    "sgd": lambda groups: optim.SGD(groups, 0.1, momentum=0.9),
}


@pytest.mark.parametrize("name", STOCK)
def test_steps_and_state_equal_torch_s_own(name):
    ours, inputs = nn.Linear(3, 2), torch.randn(5, 3)
    theirs, settings = copy.deepcopy(ours), OptimizerSettings(name, lr=0.1, weight_decay=0.2)
    groups = [{"params": [theirs.weight], "weight_decay": 0.2}]
    stock = STOCK[name]([*groups, {"params": [theirs.bias], "weight_decay": 0}])
    state = build_optimizer(settings, ours.parameters()).state_dict()
    for _ in range(3):
        restored = build_optimizer(settings, ours.parameters())
        restored.load_state_dict(state)
        for network, optimizer in ((ours, restored), (theirs, stock)):
            optimizer.zero_grad()
            network(inputs).square().sum().backward()
            optimizer.step()
        state = restored.state_dict()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(state["state"], stock.state_dict()["state"])
