"""Dropout that is cheap on the CPU. `python -m benchmarks.plumbing` shows what it saves a step."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """Cuts each 64-bit random number into four draws; torch's own spends more than one on each."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.p == 0 or values.device.type != "cpu":
            return super().forward(values)
        words = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
        draws = words.view(torch.int16)[: values.numel()].view(values.shape)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        mask = draws.to(values.dtype).ge_(dropped - _LEVELS // 2)
        return values * mask.mul_(_LEVELS / (_LEVELS - dropped))
