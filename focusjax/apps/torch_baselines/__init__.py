"""What needs PyTorch and transformers: pretrained baselines, and BERTScore."""

import gc
import sys
from typing import Any

MODULES = "torch", "transformers", "accelerate"


def release_gpu_memory() -> None:
    """PyTorch keeps what it has freed, where JAX cannot use it."""
    if torch := sys.modules.get("torch"):
        gc.collect()
        torch.cuda.empty_cache()


def open_bertscore(source: str, layer: int) -> Any:
    from focusjax.apps.torch_baselines.bertscore import BERTScore

    return BERTScore(source, layer)
