"""One Head for each objective. Importing this package registers the built-in ones."""

from speech.heads import attention, ctc, frame, joint, transducer

__all__ = ["attention", "ctc", "frame", "joint", "transducer"]
