"""The training losses, one to a file. Importing this package registers the built-in heads.

A head is everything that belongs to one loss: its targets, the loss itself, its decoders, and any
layers that follow the network. Start with head.py, which defines the interface.

    frame.py        Frame-level cross-entropy
    ctc.py          CTC
    joint.py        Frame-level cross-entropy and CTC together
    transducer.py   RNN-T (transducer), with its beam search
    attention.py    An attention decoder, with its beam search

The last two are built on hybrid.py, which trains a CTC output beside them.
"""

from speech.heads import attention, ctc, frame, joint, transducer

__all__ = ["attention", "ctc", "frame", "joint", "transducer"]
