import warnings

import pytest
import torch
from conftest import DEVICE, read_metrics, read_results
from reference import assert_same_with_gradients, plain_recurrence, recurrence_case

from speech import TIMITTrainer, get_networks
from speech.networks.kernels import Cell, backends, portable, recur
from speech.training.precision import fastest_precision

pytestmark = pytest.mark.gpu
needs_a_card = pytest.mark.skipif(DEVICE != "cuda", reason="cannot be rehearsed")


@pytest.mark.parametrize("backend", ["fused", "portable"])
@pytest.mark.parametrize("cell", [Cell(), Cell(tanh=True, layer_norm=True)])
@pytest.mark.parametrize("hidden", [37, 550])
def test_recurrence_equals_the_plain_equations(backend, cell, hidden):
    lengths = [19, 1, 4] * 6
    inputs, weight, mask, packing = recurrence_case(lengths, hidden, 2, 1, torch.float32, DEVICE)
    plain = plain_recurrence(cell, inputs.double(), weight.double(), mask.double(), lengths)
    fused = recur(cell, inputs, weight, mask, packing, backend=backend)
    assert_same_with_gradients(fused.double(), plain, [inputs, weight], 1e-4)


@needs_a_card
def test_the_kernel_is_right_and_the_faster_path_in_mixed_precision():
    card = torch.device("cuda", 0)
    case = backends.Case(Cell(), getattr(torch, fastest_precision(card)), 2, 1, 550, True)
    assert backends.best_on_card(card, case) is not portable


@needs_a_card
@pytest.mark.parametrize("name", ["cbhg", "mgru"])
def test_a_step_waits_for_the_gpu_once(name):
    labels = torch.randint(61, (2, 30))
    feed = {"features": torch.randn(2, 30, 40), "lengths": torch.tensor([20, 30]), "labels": labels}
    trainer = TIMITTrainer(get_networks(name), [feed])
    trainer.run_step(feed)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trainer.run_step(feed)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize(
    "options", ["model=cbhg", "model=mgru loss=joint", "model=sligru trainer.data_parallel=true"]
)
def test_a_gpu_run_scores_alike_on_the_cpu(speech, base_arguments, options):
    speech(
        "train", *base_arguments, *options.split(), f"trainer.device={DEVICE}", "hydra.run.dir=run"
    )
    assert not any(line["skipped"] for line in read_metrics("run"))
    speech("evaluate", "checkpoint=run", "split=dev", "device=cpu", "hydra.run.dir=out")
    assert read_results("out")["loss"] == pytest.approx(read_results("run")["loss"], rel=1e-2)
