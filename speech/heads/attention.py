"""An attention decoder, trained and searched jointly with CTC (Kim et al., arXiv 1609.06773)."""

from contextlib import nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.devices import disable_tf32, send_to_device
from speech.errors import require, require_fraction
from speech.heads.attention_search import AttentionBeam, AttentionGreedy
from speech.heads.head import Batch, register_head
from speech.heads.hybrid import HybridHead
from speech.heads.targets import IGNORE_INDEX
from speech.text.inventory import Inventory

_SLOPES = (1.0, 0.5, 0.2, 0.05)  # What a frame of distance costs each attention head.
_LOOKING_BACK = 4.0  # It costs this much more.


@register_head
class AttentionHead(HybridHead):
    """A GRU reads the phones so far, and attends to the frames for the next.

    Attention leans towards the frames just after the one where CTC put the last phone. So it
    needs no hours of speech to learn to move forwards, and cannot loop or skip in a long recording.
    """

    decoders = (AttentionBeam, AttentionGreedy)
    slopes: Tensor

    def __init__(
        self,
        inventory: Inventory,
        size: int = 128,
        dropout: float = 0.1,
        label_smoothing: float = 0.1,
        ctc_weight: float = 0.3,
        states: Literal[1] = 1,
    ) -> None:
        super().__init__(inventory, size, ctc_weight)
        require_fraction(dropout=dropout, label_smoothing=label_smoothing)
        require(size % len(_SLOPES) == 0, f"size must be a multiple of {len(_SLOPES)}")
        self.label_smoothing, self.drop = label_smoothing, nn.Dropout(dropout)
        self.embed = nn.Embedding(self.ctc.width, size)
        self.gru = nn.GRU(size, size, batch_first=True)
        self.query, self.key_and_value = nn.Linear(size, size), nn.Linear(size, 2 * size)
        self.hidden, self.output = nn.Linear(2 * size, size), nn.Linear(size, self.ctc.width)
        self.register_buffer("slopes", torch.tensor(_SLOPES)[:, None, None], persistent=False)

    def memory(self, encoded: Tensor) -> Tensor:
        """(batch, frames, width) -> keys and values, (2, batch, heads, frames, size / heads)"""
        both = self.key_and_value(functional.layer_norm(encoded[..., : self.size], [self.size]))
        return both.unflatten(-1, (2, len(_SLOPES), -1)).permute(2, 0, 3, 1, 4)

    def read(self, phones: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(batch, phones) -> (batch, phones, size), and the state to go on from"""
        with nullcontext() if self.training else disable_tf32():
            return self.gru(self.drop(self.embed(phones)), state)

    def attend(self, read: Tensor, memory: Tensor, places: Tensor, lengths: Tensor) -> Tensor:
        """Logits of the next phones. `places` holds the frames of the last ones: (batch, phones)"""
        frames = torch.arange(memory.shape[3], device=read.device)
        ahead = (frames - places[..., None] - 1).to(read.dtype)
        distance = torch.maximum(ahead, -_LOOKING_BACK * ahead)
        distance = distance.masked_fill(frames >= lengths[:, None, None], torch.inf)
        query = self.query(read).unflatten(-1, (len(_SLOPES), -1)).transpose(1, 2)
        heard = functional.scaled_dot_product_attention(
            query, memory[0], memory[1], -self.slopes * distance[:, None]
        )
        both = torch.cat([read, heard.transpose(1, 2).flatten(2)], dim=-1)
        return self.output(self.hidden(self.drop(both)).tanh())

    def own_loss(self, encoded: Tensor, feed: Batch, onsets: np.ndarray) -> Tensor:
        phones, edge, device = feed["phones"], self.ctc.blank, encoded.device
        places = functional.pad(torch.from_numpy(onsets), (1, 0), value=-1)
        read, _ = self.read(functional.pad(phones, (1, 0), value=edge))
        logits = self.attend(
            read,
            self.memory(encoded),
            send_to_device(places, device),
            send_to_device(feed["lengths"], device),
        )
        past_end = send_to_device(
            torch.arange(places.shape[1]) - feed["phone_lengths"][:, None], device
        )
        wanted = functional.pad(phones, (0, 1)).masked_fill(past_end == 0, edge)
        return functional.cross_entropy(
            logits.flatten(0, 1),
            wanted.masked_fill(past_end > 0, IGNORE_INDEX).flatten(),
            reduction="sum",
            label_smoothing=self.label_smoothing,
        )
