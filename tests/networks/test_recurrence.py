"""The recurrence's backends on the CPU, against the cell's equations."""

import numpy as np
import pytest
import torch
from reference import assert_same_with_gradients, make_recurrence_problem, pair_with_gradients

from speech import jit
from speech.networks.kernels import Cell, cpu_kernels

CELLS = [Cell(), Cell(tanh=True), Cell(layer_norm=True), Cell(tanh=True, layer_norm=True)]


@pytest.mark.parametrize("backend", ["portable", "fused"])
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("directions", "weight_sets"), [(2, 1), (2, 2), (1, 1)])
def test_recurrence_equals_the_equations(backend, cell, directions, weight_sets):
    lengths = [5, 1, 9, 9, 3, 7]
    problem = make_recurrence_problem(lengths, 19, directions, weight_sets, torch.float64)
    states = problem.run(cell, backend)
    assert_same_with_gradients(states, problem.run_reference(cell), problem.leaves, 1e-9)
    with torch.no_grad():
        assert torch.equal(problem.run(cell, backend), states)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("autocast_dtype", "tolerance"), [(None, 1e-5), (torch.bfloat16, 2e-2)])
def test_compiled_loops_are_accurate_in_float32_and_bfloat16(cell, autocast_dtype, tolerance):
    lengths = [5, 1, 9, 9, 3, 7, 8]  # These give every number of rows in a tile.
    hidden_size = 67  # The weights fill several panels.
    problem = make_recurrence_problem(lengths, hidden_size, 2, 1, torch.float32)
    with torch.autocast("cpu", autocast_dtype, enabled=autocast_dtype is not None):
        states = problem.run(cell).double()
    if not cell.tanh:
        tolerance *= 4  # Rounding can switch a ReLU on or off, which changes its whole gradient.
    expected_states = problem.run_reference(cell)
    for actual, expected in pair_with_gradients(states, expected_states, problem.leaves):
        assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("has_openmp", [True, False])
def test_thread_count_does_not_change_the_recurrence(has_openmp, monkeypatch):
    problem = make_recurrence_problem(list(range(1, 18)), 32, 2, 1, torch.float32)
    on_one_thread = problem.run(Cell())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    if not has_openmp:
        monkeypatch.setattr(jit, "find_gomp_parallel", lambda: None)
    assert_same_with_gradients(problem.run(Cell()), on_one_thread, [problem.inputs], 0)


def test_an_error_in_a_worker_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        jit.run_in_parallel(lambda index: 1 / (index - 1), 2, threads=2)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("column", [0, 4], ids=["update gate", "candidate"])
def test_recurrence_does_not_hide_nan(cell, column):
    problem = make_recurrence_problem([4], 4, 2, 1, torch.float32)
    problem.inputs.data[1, 0, column] = torch.nan
    assert problem.run(cell).isnan().any()


@pytest.mark.parametrize("hidden_size", [4, 8, 16, 64])
def test_rounding_does_not_depend_on_where_the_arrays_lie_in_memory(hidden_size):
    rng = np.random.default_rng(0)
    inputs = rng.random((5, hidden_size), np.float32)

    def backpropagate(gap):
        """Run one step's backward pass with the output `gap` numbers after the inputs."""
        memory = np.zeros(7 * hidden_size + gap, np.float32)
        memory[: 5 * hidden_size] = inputs.ravel()
        gates, mask, previous_state, grad_state = np.split(
            memory[: 5 * hidden_size], np.array([2, 3, 4]) * hidden_size
        )
        grad_x = memory[-2 * hidden_size :]
        cpu_kernels._backpropagate_state_update(
            False, gates, mask, previous_state, grad_state, grad_x
        )
        return grad_x

    np.testing.assert_array_equal(backpropagate(gap=0), backpropagate(gap=4096))
