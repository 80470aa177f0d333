from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from speech import ForwardContext, get_forward_context
from speech.networks.data_parallel import DataParallel, InOwnContext, merge_contexts


def numbers(monitors):
    assert all(torch.is_tensor(value) and not value.requires_grad for value in monitors.values())
    return pytest.approx({key: value.item() for key, value in monitors.items()})


@pytest.mark.parametrize("training", [True, False])
def test_losses_are_weighted_and_monitors_are_not(training):
    x = torch.tensor(2.0, requires_grad=True)
    with ForwardContext(training) as context:
        context.add_loss(x, "a").add_loss(x, "a").add_loss(x * 5, "b", accumulate=0.3)
        context.add_loss(x * 50, "c", accumulate=False).add_accuracy(0.5, "d").add_output(x, "x")
        loss, monitors, outputs = context.update_mo({"e": 1}, {"y": "text"}).finalize()
    loss.backward()
    assert (loss.item(), x.grad.item()) == pytest.approx((7, 3.5))
    assert numbers(monitors) == {
        "loss/a": 4,
        "loss/b": 10,
        "loss/c": 100,
        "accuracy/d": 0.5,
        "e": 1,
    }
    assert outputs == {"x": x, "y": "text"}


def test_contexts_nest_and_survive_exceptions():
    with ForwardContext(True).set_hyperparameter("k", 3) as outer:
        with pytest.raises(KeyError), ForwardContext(False).as_default() as inner:
            assert get_forward_context() is inner
            assert inner.get_hyperparameter("k", "none") == "none"
            raise KeyError
        assert get_forward_context().get_hyperparameter("k") == 3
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
    mask, context = torch.tensor([[True, True, False]]), ForwardContext()
    scores = torch.tensor([[[0.0, 1], [1, 0], [1, 0]]])
    values, labels = torch.tensor([[0.9, 0.2, torch.nan]]), torch.tensor([[1, 1, 0]])
    context.classification_accuracy(scores, labels, "c", mask)
    context.binary_classification_accuracy(values, labels, "b", mask)
    context.regression_accuracy(values, labels, "r", mask).monitor_rms({"s": scores * 2}, mask)
    assert numbers(context.monitors) == {
        "accuracy/c": 0.5,
        "accuracy/b": 0.5,
        "accuracy/b/saturation": 0.15,
        "accuracy/r/l1": 0.45,
        "accuracy/r/l2": (0.01 + 0.64) / 4,
        "rms/s": 2**0.5,
    }


def test_parameter_monitors():
    model = nn.ParameterDict({"w": torch.tensor([2.0, -2.0]), "unused": torch.zeros(1)})
    model["w"].grad = torch.tensor([1.0, 1.0])
    context = ForwardContext().monitor_param_rms(model).monitor_param_saturation(model)
    context.monitor_param_gradrms(model).monitor_param_gradrms_ratio(model)
    assert numbers(context.monitors) == {
        "param/rms/w": 2,
        "param/rms/unused": 0,
        "sat/w": 0.11920292,
        "sat/unused": 0.5,
        "param/gradrms/w": 1,
        "param/gradrmsratio/w": 0.5,
    }


class Penalised(nn.Module):
    def forward(self, features, lengths):
        context = get_forward_context()
        context.add_loss(features.mean(), "own", context.get_hyperparameter("weight"))
        return features


def test_losses_from_replica_threads_arrive_weighted_by_frames():
    x = torch.tensor([1.0, 5.0], requires_grad=True)
    inputs = [(x[:1], torch.tensor([30])), (x[1:], torch.tensor([10]))]
    with ForwardContext().set_hyperparameter("weight", 0.5) as outer, ThreadPoolExecutor() as pool:
        replicas = [InOwnContext(Penalised(), outer) for _ in inputs]
        list(pool.map(lambda replica, arguments: replica(*arguments), replicas, inputs))
        merge_contexts(outer, [replica.context for replica in replicas], inputs, "cpu")
    loss, monitors, _ = outer.finalize()
    assert loss.item() == 1 and numbers(monitors) == {"loss/own": 2}
    assert torch.autograd.grad(loss, x)[0].tolist() == [0.375, 0.125]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, features, lengths):
        outputs = self.scale * features
        get_forward_context().add_loss(outputs.sum() / lengths.sum(), "own")
        return outputs, lengths


def test_data_parallel_gives_the_loss_and_gradient_of_one_device(monkeypatch):
    """torch's moves between cards are replaced by their plain meaning, with real threads."""

    def in_threads(_, replicas, inputs, kwargs):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda replica, own: replica(*own), replicas, inputs))

    def scatter(_, inputs, kwargs, device_ids):
        return list(zip(*(tensor.chunk(2) for tensor in inputs), strict=True)), [{}, {}]

    def gather(_, outputs, device):
        return tuple(map(torch.cat, zip(*outputs, strict=True)))

    monkeypatch.setattr(nn.DataParallel, "parallel_apply", in_threads)
    monkeypatch.setattr(nn.DataParallel, "scatter", scatter)
    monkeypatch.setattr(nn.DataParallel, "replicate", lambda _, module, ids: [module] * len(ids))
    monkeypatch.setattr(nn.DataParallel, "gather", gather)
    network, found = Scaled(), []
    parallel = DataParallel(network).cpu()
    parallel.device_ids, parallel.output_device = [0, 1], 0
    parallel.src_device_obj = torch.device("cpu")
    features, lengths = torch.randn(3, 5, 2), torch.tensor([5, 1, 4])
    for module in (network, parallel):
        with ForwardContext() as context:
            outputs, _ = module(features, lengths)
        gradient = torch.autograd.grad(context.loss, network.scale)
        found.append((outputs, context.loss, context.monitors, gradient))
    torch.testing.assert_close(*found)
