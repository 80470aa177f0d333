"""Compile a loop with numba on first use, and keep the machine code for later processes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(vectorise: bool = False) -> Callable[[F], F]:
    """`vectorise` lets sums be reordered. NaN and infinity keep their meaning either way."""
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "arcp", "nsz"} if vectorise else False,
        # A caller gets its own copy of what it calls, with the sums reordered again. The process
        # that compiled it would run the original, and round otherwise than all later ones.
        "forceinline": vectorise,
    }

    def decorate(function: F) -> F:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the package nor the home folder is writable.
            return numba.njit(**options)(function)

    return decorate
