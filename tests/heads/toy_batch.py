"""A phone set and a batch that are small enough to check a loss by enumerating its paths."""

import torch

from speech import Inventory

THREE_PHONES = Inventory(("a", "b", "sil"), ("sil",))
BLANK = 3
CLASS_COUNT = 4  # The phones and the blank.

# The second utterance is padded, both in frames and in phones.
BATCH = {
    "lengths": torch.tensor([7, 5]),
    "phones": torch.tensor([[0, 0, 2, 1], [1, 2, 0, 0]]),
    "phone_lengths": torch.tensor([4, 2]),
}
UTTERANCES = [(7, [0, 0, 2, 1]), (5, [1, 2])]  # The same, as frame counts and phones.


def make_batch_of_one(frame_count, phones):
    return {
        "lengths": torch.tensor([frame_count]),
        "phones": torch.tensor([phones]),
        "phone_lengths": torch.tensor([len(phones)]),
    }
