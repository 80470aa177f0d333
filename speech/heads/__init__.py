"""The training losses, one in each file. The setting `loss.kind` chooses one of them by name.

A head is everything that belongs to one loss: its targets, the loss itself, its decoders, and any
layers that follow the network. Start with head.py, which defines the interface and the `Targets`
that a loss is trained on.

    frame.py        Frame-level cross-entropy
    ctc.py          CTC, with the prefix scores that the attention decoder's search uses
    joint.py        Frame-level cross-entropy and CTC together
    transducer.py   RNN-T (transducer), with its beam search
    attention.py    An attention decoder, with its beam search

    hybrid.py       The base class of the last two, which adds an auxiliary CTC loss

Importing this package registers the names of the five built-in heads.
"""

from speech.heads import attention, ctc, frame, joint, transducer

__all__ = ["attention", "ctc", "frame", "joint", "transducer"]
