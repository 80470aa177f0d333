import numpy as np
import pytest
import torch

from speech import SpeechError
from speech.devices import choose_device, disable_tf32


@pytest.mark.parametrize(
    ("card", "advice"),
    [((7, 0), "cu126"), ((8, 9), None), ((12, 1), None), ((11, 0), "a newer CUDA")],
)
def test_a_card_that_torch_has_no_code_for(monkeypatch, caplog, card, advice):
    builds = ["sm_75", "sm_80", "sm_90", "compute_120"]
    facts = {"is_available": True, "device_count": 1, "get_device_capability": card}
    for name, value in {**facts, "get_arch_list": builds, "get_device_name": "card"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert choose_device().type == ("cpu" if advice else "cuda")
    if advice:
        assert advice in caplog.text
        with pytest.raises(SpeechError, match=advice):
            choose_device("cuda")


def cudnn_precisions():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.allow_tf32


def test_cudnn_may_not_round_float32_while_a_model_runs(recognizer):
    seen, model = [], recognizer._model.clone()
    model.network.register_forward_pre_hook(lambda *_: seen.append(cudnn_precisions()))
    model.log_probs([np.zeros((3, model.extractor.dim), np.float32)])
    one, other = disable_tf32(), disable_tf32()  # Threads leave in any order.
    one.__enter__()
    with other:
        one.__exit__(None, None, None)
        seen.append(cudnn_precisions())
    assert seen == [("ieee", "ieee", False)] * 2
    assert cudnn_precisions() == ("tf32", "tf32", True)
