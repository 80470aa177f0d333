"""The largest built-in network. A mistyped size is refused before it fills the memory."""

from speech.errors import require

MAX_LAYERS = 1_000
MAX_WEIGHTS = 1_000_000_000


def require_buildable(weights: int, **sizes: object) -> None:
    """`sizes` are the options that `weights` grows with."""
    named = ", ".join(f"{name}={value}" for name, value in sizes.items())
    require(
        weights <= MAX_WEIGHTS,
        f"{named} would make about {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
        "Lower these sizes.",
    )
