"""Writes backbones of random weights, which need no download."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

SMOLLM2 = {
    "model_type": "llama",
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
SMOLLM2_1_7B = SMOLLM2 | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 24,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
}
LLAMA_8B = SMOLLM2 | {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
}
TINY_LLAMA = SMOLLM2 | {
    "vocab_size": 500,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def write_tokenizer(
    folder: Path, size: int, texts: Iterable[str] = (), like_qwen: bool = False
) -> None:
    """Writes a byte-level BPE tokenizer that is trained on `texts`.

    Like Qwen's, it may join punctuation to the line break after it, and have the token <think>.
    """
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if like_qwen:
        words = Regex(r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s*\n+|\s+")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        steps = [pre_tokenizers.Split(words, "isolated"), as_bytes]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size - 1 if like_qwen else size,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    if like_qwen:
        tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def write_description(
    folder: Path, settings: dict[str, Any], texts: Iterable[str] = (), like_qwen: bool = False
) -> Path:
    """Writes all of a backbone but its weights."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings))
    write_tokenizer(folder, settings["vocab_size"], texts, like_qwen)
    return folder


def write_backbone(
    folder: Path,
    settings: dict[str, Any],
    texts: Iterable[str] = (),
    seed: int = 0,
    like_qwen: bool = False,
) -> Path:
    """Writes a Llama with tied embeddings, in the files that the Hugging Face hub would have."""
    hidden, inner = settings["hidden_size"], settings["intermediate_size"]
    kv_size = hidden // settings["num_attention_heads"] * settings["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qo"},
        **{f"self_attn.{name}_proj": (kv_size, hidden) for name in "kv"},
        **{f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {"embed_tokens": (settings["vocab_size"], hidden), "norm": (hidden,)}
    for number in range(settings["num_hidden_layers"]):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in layer.items()}
    normal = np.random.default_rng(seed).standard_normal
    weights = {
        f"model.{name}.weight": (len(shape) == 1) + normal(shape, np.float32) * shape[-1] ** -0.5
        for name, shape in shapes.items()
    }
    write_description(folder, settings, texts, like_qwen)
    save_file(weights, folder / "model.safetensors")
    return folder
