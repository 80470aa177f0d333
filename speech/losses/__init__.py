"""One Head for each objective. Importing this package registers the built-in ones."""

from speech.losses import ctc, frame, joint

__all__ = ["ctc", "frame", "joint"]
