"""The pretrained baselines and BERTScore, which need PyTorch and transformers."""

import gc
import sys
from typing import Any

MODULES = "torch", "transformers", "accelerate"


def release_gpu_memory() -> None:
    """Empties PyTorch's cache of freed memory, which JAX could not use otherwise."""
    if torch := sys.modules.get("torch"):
        gc.collect()
        torch.cuda.empty_cache()


def open_bertscore(source: str, layer: int) -> Any:
    from focusjax.apps.torch_baselines.bertscore import BERTScore

    return BERTScore(source, layer)
