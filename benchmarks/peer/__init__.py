"""The models in tuned PyTorch, built from focusjax's weights: the peer that it is timed against.

It covers the settings of the presets. FRG's `hide_words` is left out, to the peer's gain.
"""

from importlib.util import find_spec


def flush_denormals() -> None:
    """Makes PyTorch do as XLA does. Call it first, since threads inherit it when they start."""
    if find_spec("torch"):
        import torch

        torch.set_flush_denormal(True)
