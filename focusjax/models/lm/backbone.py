"""A pretrained decoder's files, from the Hugging Face hub or a folder. None of its code is run."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from focusjax.core.devices import device_memory
from focusjax.core.errors import InputError, require_extra
from focusjax.models.base import Frozen, parameter_count
from focusjax.models.lm.llama import Architecture
from focusjax.tokens.cache import digest

_CONFIG, _TOKENIZER, _WEIGHTS = "config.json", "tokenizer.json", "model*.safetensors"
_FAMILY = "llama", "qwen2", "qwen3"

# Where each of our arrays is in a checkpoint. Several are joined along their outputs.
TENSORS = {
    "embedding": ["model.embed_tokens"],
    "output": ["lm_head"],
    "norm": ["model.norm"],
    "attention_norm": ["input_layernorm"],
    "mlp_norm": ["post_attention_layernorm"],
    "query_norm": ["self_attn.q_norm"],
    "key_norm": ["self_attn.k_norm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "mix": ["self_attn.o_proj"],
    "expand": ["mlp.gate_proj", "mlp.up_proj"],
    "contract": ["mlp.down_proj"],
}


@cache
def _downloaded(name: str, pattern: str) -> Path:
    require_extra("lm", "huggingface_hub")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class LateBar(tqdm):
        """Files that are here already then show none."""

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named | {"delay": 2})

    repository, _, revision = name.partition("@")
    options: Any = {"revision": revision or None, "allow_patterns": pattern, "tqdm_class": LateBar}
    try:
        return Path(snapshot_download(repository, **options))
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"model.backbone={name} is no folder, and could not be downloaded: {cause}; check "
            "the name and the network, or name a folder that holds the model"
        ) from None


def _files(name: str, pattern: str) -> list[Path]:
    require_extra("lm", "tokenizers")
    folder = Path(name) if Path(name).is_dir() else _downloaded(name, pattern)
    if not (found := sorted(folder.glob(pattern))):
        raise InputError(
            f"model.backbone={name} has no {pattern} on this machine; "
            f"it needs {_CONFIG}, {_TOKENIZER} and {_WEIGHTS}"
        )
    return found


@contextmanager
def _reading(name: str, file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"cannot read {file} of {name}: {error!r}; get the model again") from None


def _settings(name: str) -> dict[str, Any]:
    with _reading(name, _CONFIG):
        settings = json.loads(_files(name, _CONFIG)[0].read_bytes())
        kind, activation = settings.get("model_type"), settings.get("hidden_act", "silu")
    lacking = {
        f"is of the type {kind}": kind not in _FAMILY,
        f"has the activation {activation}": activation != "silu",
        "is quantized": settings.get("quantization_config"),
        "has a sliding window": settings.get("use_sliding_window"),
    }
    if fault := next((fault for fault, found in lacking.items() if found), None):
        raise _unsupported(name, fault)
    return settings


def _unsupported(name: str, fault: str) -> InputError:
    return InputError(
        f"{name} {fault}, which is not supported; set model.backbone to a plain Llama, SmolLM2, "
        "Qwen2 or Qwen3 model"
    )


def _frequencies(name: str, settings: dict[str, Any], head: int) -> np.ndarray:
    rope = {**settings, **(settings.get("rope_parameters") or settings.get("rope_scaling") or {})}
    plain = rope.get("rope_theta", 10_000.0) ** (-np.arange(0, head, 2) / head)
    match kind := rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return plain
        case "linear":
            return plain / rope["factor"]
        case "llama3":  # slow rotations are stretched, quick ones kept, and the rest blended
            turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
    raise _unsupported(name, f"has rotary positions of the type {kind}")


def read_architecture(name: str) -> Architecture:
    settings = _settings(name)
    with _reading(name, _CONFIG):
        kind, hidden = settings["model_type"], settings["hidden_size"]
        heads = settings["num_attention_heads"]
        head = settings.get("head_dim") or hidden // heads
        biased = ["qkv"] * (kind == "qwen2") + ["qkv", "mix"] * settings.get("attention_bias", 0)
        return Architecture(
            vocabulary=settings["vocab_size"],
            hidden=hidden,
            inner=settings["intermediate_size"],
            layers=settings["num_hidden_layers"],
            heads=heads,
            groups=settings.get("num_key_value_heads") or heads,
            head=head,
            epsilon=settings.get("rms_norm_eps", 1e-6),
            frequencies=tuple(_frequencies(name, settings, head).astype(np.float32).tolist()),
            biased=(*biased, *["expand", "contract"] * settings.get("mlp_bias", 0)),
            normed_heads=kind == "qwen3",
            tied=settings.get("tie_word_embeddings", False),
        )


def tokenizer_file(name: str) -> bytes:
    return _files(name, _TOKENIZER)[0].read_bytes()


def open_tokenizer(content: bytes) -> Any:
    """One that takes all text as text, even where it spells a special token."""
    require_extra("lm", "tokenizers")
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(content)
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _tokens(name: str, size: int) -> dict[str, Any]:
    """Those that begin a conversation and end a turn, and those that a reply may hold."""
    settings = _settings(name)
    with _reading(name, _TOKENIZER):
        tokenizer = open_tokenizer(tokenizer_file(name))
        start = settings.get("bos_token_id")
        start = np.ravel(settings["eos_token_id"])[0] if start is None else start
        end, word = (tokenizer.encode(text, add_special_tokens=False).ids[-1] for text in "\na")
    # After a word, so that a space shows. Special tokens vanish.
    texts, alone = (
        tokenizer.decode_batch([[word, n] for n in range(size)]),
        tokenizer.decode([word]),
    )
    speakable = np.array([text != alone and "\n" not in text for text in texts])
    return {"start": np.int32(start), "end": np.int32(end), "speakable": speakable}


def check_memory(name: str, architecture: Architecture, bytes_a_weight: int) -> None:
    needed = parameter_count(architecture.shapes()) * bytes_a_weight
    if needed > (memory := device_memory()):
        raise InputError(
            f"the weights of {name} need {needed / 1e9:.1f} GB, and the device has "
            f"{memory / 1e9:.1f} GB; choose a smaller model.backbone, or use "
            "model.precision=bfloat16 and model.tune=adapters"
        )


def read_backbone(name: str, architecture: Architecture, matrices: Any) -> Frozen:
    """Its matrices take the type `matrices`. Each array's size is noted, for `adapters`."""
    paths, weights, sizes = _files(name, _WEIGHTS), {}, {}
    with ExitStack() as stack, _reading(name, "the weights"):
        files = [stack.enter_context(safe_open(path, "numpy")) for path in paths]
        holder = {key: file for file in files for key in file.keys()}  # noqa: SIM118
        for place, wanted in flatten_dict(architecture.shapes()).items():
            prefix = f"model.layers.{place[1]}." if place[0] == "layers" else ""
            suffix = ".bias" if place[-1] == "bias" else ".weight"
            keys = [prefix + key + suffix for key in TENSORS[place[2 if prefix else 0]]]
            array = np.concatenate([holder[key].get_tensor(key) for key in keys]).astype(np.float32)
            if array.shape != wanted.shape:
                raise ValueError(f"{keys[0]} is not of the size that {_CONFIG} gives")
            sizes[place] = np.float32(np.sqrt(np.square(array).mean()))
            weights[place] = jnp.asarray(array, matrices if array.ndim == 2 else jnp.float32)
    tree = {"weights": unflatten_dict(weights), "sizes": unflatten_dict(sizes)}
    identity = repr([*map(digest, paths + _files(name, _TOKENIZER)), architecture.frequencies])
    return Frozen(
        jax.device_put(tree | {"tokens": _tokens(name, architecture.vocabulary)}),
        hashlib.sha256(identity.encode()).hexdigest(),
        None if Path(name).is_dir() else f"{name.partition('@')[0]}@{paths[0].parent.name}",
    )
