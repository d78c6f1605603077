"""What needs PyTorch and transformers: pretrained baselines, and BERTScore."""

import gc
import sys

MODULES = "torch", "transformers", "accelerate"


def release_gpu_memory() -> None:
    """PyTorch keeps what it has freed, where JAX cannot use it."""
    if torch := sys.modules.get("torch"):
        gc.collect()
        torch.cuda.empty_cache()
