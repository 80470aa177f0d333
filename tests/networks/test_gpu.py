"""Tests on a real GPU. With SPEECH_TEST_DEVICE=cpu, those that can are rehearsed on the CPU."""

import warnings

import pytest
import torch
from conftest import DEVICE, read_metrics, read_results
from reference import assert_same_with_gradients, make_recurrence_problem

from speech import TIMITTrainer, get_networks
from speech.networks.kernels import Cell, backends, portable
from speech.networks.kernels.selftest import KernelCase
from speech.training.optimization import choose_fastest_precision

pytestmark = pytest.mark.gpu
needs_a_real_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="cannot be rehearsed")


@pytest.mark.parametrize("backend", ["fused", "portable"])
@pytest.mark.parametrize("cell", [Cell(), Cell(tanh=True, layer_norm=True)])
@pytest.mark.parametrize("hidden_size", [37, 550])
def test_recurrence_equals_the_equations(backend, cell, hidden_size):
    problem = make_recurrence_problem([19, 1, 4] * 6, hidden_size, 2, 1, torch.float32, DEVICE)
    states = problem.run(cell, backend).double()
    assert_same_with_gradients(states, problem.run_reference(cell), problem.leaves, 1e-4)


@needs_a_real_gpu
def test_the_kernel_is_correct_and_the_faster_backend_in_mixed_precision():
    gpu = torch.device("cuda", 0)
    product_dtype = getattr(torch, choose_fastest_precision(gpu))
    case = KernelCase(Cell(), product_dtype, 2, 1, hidden_size=550, needs_backward=True)
    assert backends.choose_gpu_backend(gpu, case) is not portable


@needs_a_real_gpu
@pytest.mark.parametrize("name", ["cbhg", "mgru"])
def test_a_step_waits_for_the_gpu_once(name):
    batch = {
        "features": torch.randn(2, 30, 40),
        "lengths": torch.tensor([20, 30]),
        "labels": torch.randint(61, (2, 30)),
    }
    trainer = TIMITTrainer(get_networks(name), [batch])
    trainer.run_step(batch)  # The first step also chooses and compiles the kernels.
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            trainer.run_step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing" in str(warning.message) for warning in caught_warnings) == 1


@pytest.mark.parametrize(
    "options", ["model=cbhg", "model=mgru loss=joint", "model=sligru trainer.data_parallel=true"]
)
def test_a_gpu_run_has_the_same_loss_on_the_cpu(speech, base_arguments, options):
    speech(
        "train", *base_arguments, *options.split(), f"trainer.device={DEVICE}", "hydra.run.dir=run"
    )
    assert not any(step["skipped"] for step in read_metrics("run"))
    speech("evaluate", "checkpoint=run", "split=dev", "device=cpu", "hydra.run.dir=out")
    assert read_results("out")["loss"] == pytest.approx(read_results("run")["loss"], rel=1e-2)
