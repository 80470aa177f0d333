"""The losses and monitors of a forward context, also in the threads of DataParallel."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from speech import ForwardContext, get_forward_context
from speech.networks.data_parallel import DataParallel, ReplicaWithContext, merge_contexts


def assert_monitors_equal(monitors, expected):
    for value in monitors.values():
        assert torch.is_tensor(value)
        assert not value.requires_grad
    assert {key: value.item() for key, value in monitors.items()} == pytest.approx(expected)


@pytest.mark.parametrize("training", [True, False])
def test_losses_are_weighted_and_monitors_are_not(training):
    weight = torch.tensor(2.0, requires_grad=True)
    with ForwardContext(training) as context:
        context.add_loss(weight, "a").add_loss(weight, "a")
        context.add_loss(weight * 5, "b", accumulate=0.3)
        context.add_loss(weight * 50, "c", accumulate=False)
        context.add_accuracy(0.5, "d").add_output(weight, "weight")
        loss, monitors, outputs = context.update_mo({"e": 1}, {"note": "text"}).finalize()
    loss.backward()
    assert loss.item() == pytest.approx(7)
    assert weight.grad.item() == pytest.approx(3.5)
    assert_monitors_equal(
        monitors, {"loss/a": 4, "loss/b": 10, "loss/c": 100, "accuracy/d": 0.5, "e": 1}
    )
    assert outputs == {"weight": weight, "note": "text"}


def test_contexts_nest_and_survive_exceptions():
    with ForwardContext(True).set_hyperparameter("beam", 3) as outer:
        with pytest.raises(KeyError), ForwardContext(False).as_default() as inner:
            assert get_forward_context() is inner
            assert inner.get_hyperparameter("beam", "none") == "none"
            raise KeyError
        assert get_forward_context().get_hyperparameter("beam") == 3
    assert get_forward_context() is not outer


def test_a_micro_batch_starts_from_the_steps_hyperparameters_and_loss():
    step = ForwardContext(training=False).set_hyperparameter("weight", 3)
    step.add_loss(2.0, "penalty").add_output("text", "note")
    micro_batch = step.copy_for_micro_batch()
    assert micro_batch.training
    assert micro_batch.loss is step.loss
    assert micro_batch.get_hyperparameter("weight") == 3
    assert micro_batch.monitors == micro_batch.outputs == {}

    micro_batch.set_hyperparameter("weight", 4).add_loss(5.0)
    assert micro_batch.loss.item() == 7
    assert step.loss.item() == 2
    assert step.get_hyperparameter("weight") == 3


def test_accuracies_ignore_padding():
    mask = torch.tensor([[True, True, False]])
    scores = torch.tensor([[[0.0, 1], [1, 0], [1, 0]]])
    probabilities = torch.tensor([[0.9, 0.2, torch.nan]])
    labels = torch.tensor([[1, 1, 0]])
    context = ForwardContext()
    context.classification_accuracy(scores, labels, "classes", mask)
    context.binary_classification_accuracy(probabilities, labels, "binary", mask)
    context.regression_accuracy(probabilities, labels, "regression", mask)
    context.monitor_rms({"scores": scores * 2}, mask)
    expected = {
        "accuracy/classes": 0.5,
        "accuracy/binary": 0.5,
        "accuracy/binary/saturation": 0.15,
        "accuracy/regression/l1": 0.45,
        "accuracy/regression/l2": (0.01 + 0.64) / 4,
        "rms/scores": 2**0.5,
    }
    assert_monitors_equal(context.monitors, expected)


def test_parameter_monitors():
    model = nn.ParameterDict({"weight": torch.tensor([2.0, -2.0]), "unused": torch.zeros(1)})
    model["weight"].grad = torch.tensor([1.0, 1.0])
    context = ForwardContext().monitor_param_rms(model).monitor_param_saturation(model)
    context.monitor_param_gradrms(model).monitor_param_gradrms_ratio(model)
    expected = {
        "param/rms/weight": 2,
        "param/rms/unused": 0,
        "sat/weight": 0.11920292,
        "sat/unused": 0.5,
        "param/gradrms/weight": 1,
        "param/gradrmsratio/weight": 0.5,
    }
    assert_monitors_equal(context.monitors, expected)


class PenalisedNetwork(nn.Module):
    def forward(self, features, lengths):
        context = get_forward_context()
        context.add_loss(features.mean(), "penalty", context.get_hyperparameter("weight"))
        return features


def call_in_threads(replicas, inputs):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda replica, arguments: replica(*arguments), replicas, inputs))


def test_losses_from_replica_threads_arrive_weighted_by_frames():
    features = torch.tensor([1.0, 5.0], requires_grad=True)
    inputs = [(features[:1], torch.tensor([30])), (features[1:], torch.tensor([10]))]
    with ForwardContext().set_hyperparameter("weight", 0.5) as outer:
        replicas = [ReplicaWithContext(PenalisedNetwork(), outer) for _ in inputs]
        call_in_threads(replicas, inputs)
        merge_contexts(outer, [replica.context for replica in replicas], inputs, "cpu")
    loss, monitors, _ = outer.finalize()
    assert loss.item() == 1
    assert_monitors_equal(monitors, {"loss/penalty": 2})
    assert torch.autograd.grad(loss, features)[0].tolist() == [0.375, 0.125]


class ScalingNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, features, lengths):
        outputs = self.scale * features
        get_forward_context().add_loss(outputs.sum() / lengths.sum(), "penalty")
        return outputs, lengths


@pytest.fixture
def two_fake_gpus(monkeypatch):
    """Replace DataParallel's copies between GPUs by operations on the CPU, with real threads."""

    def scatter(self, inputs, kwargs, device_ids):
        halves = [tensor.chunk(2) for tensor in inputs]
        return list(zip(*halves, strict=True)), [{}, {}]

    def replicate(self, module, device_ids):
        return [module] * len(device_ids)

    def parallel_apply(self, replicas, inputs, kwargs):
        return call_in_threads(replicas, inputs)

    def gather(self, outputs, device):
        return tuple(torch.cat(halves) for halves in zip(*outputs, strict=True))

    for method in (scatter, replicate, parallel_apply, gather):
        monkeypatch.setattr(nn.DataParallel, method.__name__, method)


def test_data_parallel_gives_the_loss_and_gradient_of_one_device(two_fake_gpus):
    network = ScalingNetwork()
    parallel_network = DataParallel(network).cpu()
    parallel_network.device_ids = [0, 1]
    parallel_network.output_device = 0
    parallel_network.src_device_obj = torch.device("cpu")
    features = torch.randn(3, 5, 2)
    lengths = torch.tensor([5, 1, 4])

    def run_forward_and_backward(module):
        with ForwardContext() as context:
            outputs, _ = module(features, lengths)
        gradient = torch.autograd.grad(context.loss, network.scale)
        return outputs, context.loss, context.monitors, gradient

    torch.testing.assert_close(
        run_forward_and_backward(network), run_forward_and_backward(parallel_network)
    )
