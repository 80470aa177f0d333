"""Importing a command's module, and with it torch, only once that command runs."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_command(name: str) -> ModuleType:
    """The libraries live until exit, so the garbage collector is told to pass them over.

    It would search them many times during the import and again at exit, for about a second.
    """
    module = f"speech.cli.{name}"
    if "torch" in sys.modules or not gc.isenabled():  # A larger program keeps its own habits.
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
