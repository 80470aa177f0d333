import copy
import pickle

import pytest
import torch
from conftest import python
from torch import nn, optim

from speech.training.optimizer import OptimizerSettings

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
    state = settings.build(ours).state_dict()
    for _ in range(3):
        restored = settings.build(ours)
        restored.load_state_dict(state)
        for network, optimizer in ((ours, restored), (theirs, stock)):
            optimizer.zero_grad()
            network(inputs).square().sum().backward()
            optimizer.step()
        state = restored.state_dict()
    assert isinstance(pickle.loads(pickle.dumps(restored)), type(stock))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(state["state"], stock.state_dict()["state"])


def test_training_does_not_import_the_compiler(tiny):
    done = python("-X", "importtime", "-m", "speech", "train", *tiny, "trainer.max_steps=1")
    assert done.returncode == 0 and "torch.optim" in done.stderr
    assert "torch._dynamo" not in done.stderr
