import warnings

import numpy as np
import pytest
import torch

from speech import SpeechError, devices, get_networks
from speech.devices import choose_device, disable_tf32
from speech.errors import ConfigError, translate_memory_errors

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). "
    "Please update your GPU driver."
)
DRIVER_MISMATCH = (
    "Unexpected error from cudaGetDeviceCount(). "
    "Error 803: system has unsupported display driver / cuda driver combination"
)


@pytest.fixture
def fake_cuda(monkeypatch):
    """Imitate one working GPU, and return a function that changes what torch.cuda answers.

    An answer that is an exception is raised.
    """

    def make_function(answer):
        def function(*arguments):
            if isinstance(answer, Exception):
                raise answer
            return answer

        return function

    def set_answers(**answers):
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, make_function(answer))

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    set_answers(
        init=None,
        is_available=True,
        device_count=1,
        get_device_capability=(8, 0),
        get_arch_list=["sm_75", "sm_80", "sm_90", "compute_120"],
        get_device_name="Fake GPU",
        mem_get_info=(1, 1),
    )
    devices._warn_once.cache_clear()
    return set_answers


@pytest.fixture
def break_driver(fake_cuda, monkeypatch):
    """Return a function that makes torch behave as it does with a driver that it cannot use."""

    def fail_with(reason, gpu_count):
        def is_available():
            warnings.warn(f"CUDA initialization: {reason}", stacklevel=1)
            return False

        error = RuntimeError(reason)
        fake_cuda(init=error, get_device_capability=error, device_count=gpu_count)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)

    return fail_with


@pytest.mark.parametrize("name", ["cpu", "cuda", "cuda:0"])
def test_a_named_device_is_returned(fake_cuda, name):
    assert choose_device(name) == torch.device(name)


@pytest.mark.parametrize("name", ["gpu", "", "cpu:0", "cuda:", "cuda:-1", "cuda:01", "cuda:²"])
def test_an_invalid_device_name_is_refused(fake_cuda, name):
    with pytest.raises(ConfigError, match="must be auto, cpu, cuda or cuda:N"):
        choose_device(name)


@pytest.mark.parametrize("name", ["cuda:1", "cuda:256"])
def test_a_gpu_index_that_is_too_high_is_refused(fake_cuda, name):
    with pytest.raises(ConfigError, match="the last GPU that torch sees is cuda:0"):
        choose_device(name)


@pytest.mark.parametrize(
    ("capability", "advice"),
    [((7, 0), "cu126"), ((8, 9), None), ((12, 1), None), ((11, 0), "a newer CUDA")],
)
def test_a_gpu_that_torch_has_no_code_for(fake_cuda, caplog, capability, advice):
    fake_cuda(get_device_capability=capability)
    assert choose_device().type == ("cpu" if advice else "cuda")
    if advice:
        assert advice in caplog.text
        with pytest.raises(SpeechError, match=advice):
            choose_device("cuda")


@pytest.mark.parametrize(
    "ask_for_gpu",
    [
        lambda: choose_device("cuda"),
        lambda: choose_device("cuda:0"),
        lambda: choose_device("cuda:3"),
        lambda: get_networks("mgru", is_cuda=True),
    ],
)
def test_an_old_driver_is_explained_with_what_to_install(break_driver, ask_for_gpu):
    break_driver(OLD_DRIVER, gpu_count=1)
    with pytest.raises(ConfigError) as error:
        ask_for_gpu()
    assert OLD_DRIVER in str(error.value)
    assert "Install a newer NVIDIA driver, or a torch build for CUDA 12," in str(error.value)


@pytest.mark.parametrize(("reason", "gpu_count"), [(OLD_DRIVER, 1), (DRIVER_MISMATCH, 0)])
def test_auto_says_once_why_it_takes_the_cpu(break_driver, caplog, recwarn, reason, gpu_count):
    break_driver(reason, gpu_count)
    assert choose_device().type == "cpu"
    assert choose_device().type == "cpu"
    (message,) = caplog.messages
    assert reason in message
    assert "a newer NVIDIA driver" in message
    assert message.endswith("Going on with the CPU.")
    assert not recwarn.list


@pytest.mark.parametrize(
    ("failing_function", "error_type", "reason"),
    [
        ("init", RuntimeError, "Cannot re-initialize CUDA in forked subprocess."),
        ("init", AssertionError, "libcudart functions unavailable."),
        ("init", torch.cuda.DeferredCudaCallError, "CUDA call failed lazily at initialization"),
        ("mem_get_info", RuntimeError, "CUDA error: CUDA-capable device(s) is/are busy"),
        ("mem_get_info", torch.OutOfMemoryError, "CUDA error: out of memory"),
    ],
)
def test_any_failure_to_start_cuda_is_quoted(
    fake_cuda, caplog, failing_function, error_type, reason
):
    fake_cuda(**{failing_function: error_type(f"{reason}\nA stack trace")})
    with pytest.raises(ConfigError, match="nvidia-smi") as error:
        choose_device("cuda")
    assert f'"{reason}"' in str(error.value)
    assert choose_device().type == "cpu"
    assert f'"{reason}"' in caplog.text


@pytest.mark.parametrize(
    ("is_cuda_build", "error", "advice"),
    [
        (False, AssertionError("Torch not compiled with CUDA enabled"), "Install a CUDA build"),
        (True, RuntimeError("Found no NVIDIA driver on your system."), "nvidia-smi"),
        (True, RuntimeError("No CUDA GPUs are available"), "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_without_a_gpu_auto_is_silent_and_cuda_is_refused(
    fake_cuda, monkeypatch, caplog, is_cuda_build, error, advice
):
    fake_cuda(is_available=False, device_count=0, init=error)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_cuda_build)
    assert choose_device().type == "cpu"
    assert not caplog.messages
    with pytest.raises(ConfigError, match=advice):
        choose_device("cuda")


def test_under_torchrun_a_process_opens_only_its_own_gpu(fake_cuda, monkeypatch):
    opened_gpus = []
    fake_cuda(device_count=2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", opened_gpus.append)
    monkeypatch.setenv("LOCAL_RANK", "1")
    for name in ("auto", "cuda", "cuda:1"):
        assert choose_device(name).type == "cuda"
    assert opened_gpus == [1]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError(), "The GPU ran out of memory. Use less."),
        (MemoryError(), "The computer ran out of memory. Use less."),
        (RuntimeError("can't allocate memory"), "The computer ran out of memory. Use less."),
    ],
)
def test_a_lack_of_memory_is_explained(error, message):
    with pytest.raises(SpeechError, match=message), translate_memory_errors("Use less."):
        raise error


def test_other_runtime_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"), translate_memory_errors("Use less."):
        raise RuntimeError("shapes differ")


def read_cudnn_precisions():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.allow_tf32


def test_tf32_is_off_while_a_model_runs(recognizer):
    precisions = []
    model = recognizer._model.clone()
    model.network.register_forward_pre_hook(lambda *_: precisions.append(read_cudnn_precisions()))
    model.log_probs([np.zeros((3, model.extractor.dim), np.float32)])
    assert precisions == [("ieee", "ieee", False)]
    assert read_cudnn_precisions() == ("tf32", "tf32", True)


def test_tf32_stays_off_until_the_last_block_ends():
    """Blocks in different threads can end in any order."""
    first_block = disable_tf32()
    first_block.__enter__()
    with disable_tf32():
        first_block.__exit__(None, None, None)
        assert read_cudnn_precisions() == ("ieee", "ieee", False)
    assert read_cudnn_precisions() == ("tf32", "tf32", True)
