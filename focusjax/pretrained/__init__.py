"""What needs PyTorch and transformers: pretrained baselines, and BERTScore."""

MODULES = "torch", "transformers", "accelerate"
