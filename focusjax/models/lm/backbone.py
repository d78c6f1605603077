"""A pretrained decoder's settings and weights, as transformers reads them. None of its code is run.

A run whose codec has version 1 is `legacy`. Its weights were learnt on another reading of some
files, so it keeps that reading.
"""

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import safe_open

from focusjax.core.errors import InputError
from focusjax.models.base import Params
from focusjax.models.lm import files
from focusjax.models.lm.files import CONFIG, TOKENIZER, reading
from focusjax.models.lm.llama import Architecture
from focusjax.models.lm.packing import Format
from focusjax.models.lm.tokenizer import open_tokenizer, token_tables
from focusjax.models.protocols import Backbone
from focusjax.tokens.cache import digest

_FAMILY = "llama", "qwen2", "qwen3"
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"

Place = Callable[[Any], Any]  # It puts arrays on the devices.

# This is where each of our arrays is in a checkpoint. Several are joined along their outputs.
TENSORS = {
    "embedding": ["model.embed_tokens"],
    "output": ["lm_head"],
    "norm": ["model.norm"],
    "attention_norm": ["input_layernorm"],
    "mlp_norm": ["post_attention_layernorm"],
    "query_norm": ["self_attn.q_norm"],
    "key_norm": ["self_attn.k_norm"],
    "qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "o_proj": ["self_attn.o_proj"],
    "gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "down_proj": ["mlp.down_proj"],
}


def _settings(name: str, legacy: bool) -> dict[str, Any]:
    path = files.config_file(name)
    with reading(name, CONFIG):
        settings = json.loads(path.read_bytes())
        kind, activation = settings.get("model_type"), settings.get("hidden_act", "silu")
        faults = {
            f"is of the type {kind}": kind not in _FAMILY,
            f"has the activation {activation}": activation not in ("silu", "swish"),
            "is quantized": settings.get("quantization_config"),
            "has a sliding window": settings.get("use_sliding_window"),
        }
        if not legacy:
            rope, layers = _rope(settings, legacy), set(settings.get("layer_types") or ())
            weights = settings.get("transformers_weights")
            faults |= {
                f"has layers of the types {sorted(layers)}": layers - {"full_attention"},
                "has settings for single layers": settings.get("per_layer_config"),
                "has rotary positions for each type of layer": "full_attention" in rope,
                "rotates only part of each head": rope.get("partial_rotary_factor")
                not in (None, 1),
                "attends in both directions": settings.get("is_causal") is False,
                f"keeps its weights in {weights}": weights
                not in (None, files.WEIGHTS, files.INDEX),
                "has an adapter that is not merged": path.with_name(files.ADAPTER_CONFIG).exists(),
            }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise _unsupported(name, fault)
    return settings


def _unsupported(name: str, fault: str) -> InputError:
    return InputError(
        f"{name} {fault}, which is not supported; set model.backbone to a plain Llama, SmolLM2, "
        "Qwen2 or Qwen3 model"
    )


def _rope(settings: dict[str, Any], legacy: bool) -> dict[str, Any]:
    """Returns the settings of the rotary positions, which may be in three places."""
    scaling, parameters = settings.get("rope_scaling"), settings.get("rope_parameters")
    if legacy:
        return settings | (parameters or scaling or {})
    rope, length = settings | (scaling or parameters or {}), "original_max_position_embeddings"
    trained_length = settings.get(length, rope.get(length, settings.get("max_position_embeddings")))
    return rope | {length: trained_length}


def _frequencies(name: str, rope: dict[str, Any], head_dim: int) -> np.ndarray:
    plain = rope.get("rope_theta", 10_000.0) ** (-np.arange(0, head_dim, 2) / head_dim)
    match kind := rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return plain
        case "linear":
            return plain / rope["factor"]
        case "llama3":  # Slow rotations are stretched, quick ones kept, and the rest blended.
            turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
    raise _unsupported(name, f"has rotary positions of the type {kind}")


def _biased(settings: dict[str, Any]) -> tuple[str, ...]:
    if settings["model_type"] == "qwen2":
        return ("qkv_proj",)
    attention = ("qkv_proj", "o_proj") if settings.get("attention_bias") else ()
    has_mlp_bias = settings["model_type"] == "llama" and settings.get("mlp_bias")
    return (*attention, "gate_up_proj", "down_proj") if has_mlp_bias else attention


def read_architecture(name: str, legacy: bool = False) -> Architecture:
    settings = _settings(name, legacy)
    with reading(name, CONFIG):
        hidden, heads = settings["hidden_size"], settings["num_attention_heads"]
        head_dim = settings.get("head_dim") or hidden // heads
        frequencies = _frequencies(name, _rope(settings, legacy), head_dim)
        return Architecture(
            vocab_size=settings["vocab_size"],
            hidden_size=hidden,
            intermediate_size=settings["intermediate_size"],
            num_layers=settings["num_hidden_layers"],
            num_heads=heads,
            num_kv_heads=settings.get("num_key_value_heads") or heads,
            head_dim=head_dim,
            rms_norm_eps=settings.get("rms_norm_eps", 1e-6),
            rope_frequencies=tuple(frequencies.astype(np.float32).tolist()),
            biased=_biased(settings),
            qk_norm=settings["model_type"] == "qwen3",
            tie_embeddings=settings.get("tie_word_embeddings", False),
        )


def read_tokens(name: str, size: int, legacy: bool = False) -> Params:
    """Returns the token tables. The start token is the tokenizer's choice, or else the config's."""
    with reading(name, TOKENIZER):
        tokenizer = open_tokenizer(files.tokenizer_file(name).read_bytes(), legacy)
        tables, probe = token_tables(tokenizer, size, legacy), tokenizer.encode("a")
    with reading(name, CONFIG):
        settings = _settings(name, legacy)
        if probe.special_tokens_mask[0] and not legacy:
            start = probe.ids[0]
        elif (start := settings.get("bos_token_id")) is None:
            start = np.ravel(settings["eos_token_id"])[0]
        added = tokenizer.get_added_tokens_decoder()
        text = (n for n in tokenizer.get_vocab().values() if not (n in added and added[n].special))
        if not legacy and not 0 <= start <= max(start, *text) < size:
            raise InputError(
                f"{name} uses tokens outside the {size:,} that its {CONFIG} gives; "
                f"check bos_token_id, and that {TOKENIZER} belongs to this model"
            )
        return tables | {"start": np.int32(start)}


class _Checkpoint:
    """The tensors of a model's open files, by their names."""

    def __init__(self, name: str, opened: dict[Path, Any], legacy: bool) -> None:
        self._name, self._opened, self._legacy = name, opened, legacy
        self._paths: dict[str, Path] = {}
        for path, file in opened.items():
            for key in file.keys():  # noqa: SIM118
                if key in self._paths and not legacy:
                    raise InputError(
                        f"{name} has {key} in both {self._paths[key].name} and {path.name}; "
                        "remove the stale file"
                    )
                self._paths[key] = path
        self.unread = set(self._paths)

    def tensor(self, key: str) -> np.ndarray:
        self.unread.discard(key)
        tensor = self._opened[self._paths[key]].get_tensor(key)
        if np.issubdtype(tensor.dtype, np.integer) and not self._legacy:
            raise _unsupported(self._name, "is quantized")
        return tensor

    def has_separate_head(self) -> bool:
        """Then transformers uses it, even if the config ties it to the embedding."""
        if not {_EMBEDDING, _HEAD} <= self._paths.keys():
            return False
        return not np.array_equal(self.tensor(_EMBEDDING), self.tensor(_HEAD))


def _tensor_names(place: tuple[str, ...]) -> list[str]:
    prefix = f"model.layers.{place[1]}." if place[0] == "layers" else ""
    suffix = ".bias" if place[-1] == "bias" else ".weight"
    return [prefix + key + suffix for key in TENSORS[place[2 if prefix else 0]]]


def _weights(
    name: str, architecture: Architecture, form: Format, put: Place, legacy: bool
) -> Params:
    weights: dict[tuple[str, ...], Any] = {}
    scales = {}
    shapes = flatten_dict(architecture.shapes())
    with ExitStack() as stack, reading(name, "the weights"):
        paths = files.weight_files(name, legacy)
        opened = {path: stack.enter_context(safe_open(path, "numpy")) for path in paths}
        checkpoint = _Checkpoint(name, opened, legacy)
        names = {place: _tensor_names(place) for place in shapes}
        # A tied table may be saved under either name.
        if architecture.tie_embeddings and _EMBEDDING not in checkpoint.unread:
            names["embedding",] = [_HEAD]
        if architecture.tie_embeddings and not legacy and checkpoint.has_separate_head():
            names["output",], shapes["output",] = [_HEAD], shapes["embedding",]
        output = ("output",) if ("output",) in names else ("embedding",)
        for place, keys in names.items():
            array = np.concatenate([*map(checkpoint.tensor, keys)], dtype=np.float32)
            if array.shape != shapes[place].shape:
                raise ValueError(f"{keys[0]} is not of the size that {CONFIG} gives")
            scales[place] = np.float32(np.sqrt(np.square(array).mean()))
            if place[-1] == "kernel":
                weights[place] = put(form.pack(array))
            else:
                weights[place] = put(array.astype(form.dtype if array.ndim == 2 else np.float32))
            if place == output and form.is_packed:
                weights["packed_output",] = put(form.pack_output(array))
    parts = (
        "lm_head.",
        "model.norm.",
        *(f"model.layers.{n}." for n in range(architecture.num_layers)),
    )
    left = sorted(k for k in checkpoint.unread if k.startswith(parts) and "rotary_emb" not in k)
    if left and not legacy:
        raise _unsupported(name, f"has the weights {left[0]} without a place in its {CONFIG}")
    return {"weights": unflatten_dict(weights), "scales": put(unflatten_dict(scales))}


def _checksum(name: str, architecture: Architecture, legacy: bool) -> str:
    paths = [*files.weight_files(name, legacy), files.tokenizer_file(name)]
    identity = repr([*map(digest, paths), architecture.rope_frequencies])
    return hashlib.sha256(identity.encode()).hexdigest()


def read_backbone(
    name: str, architecture: Architecture, form: Format, put: Place, legacy: bool = False
) -> Backbone:
    """Its matrices are stored as `form` says. Each array's scale is noted, for `lora.py`."""
    tokens = read_tokens(name, architecture.vocab_size, legacy)
    files.weight_files(name, legacy)  # They are downloaded before two threads ask for them.
    with ThreadPoolExecutor(1) as thread:
        checksum = thread.submit(_checksum, name, architecture, legacy)
        tree = _weights(name, architecture, form, put, legacy) | {"tokens": put(tokens)}
    return Backbone(tree, checksum.result(), None if Path(name).is_dir() else files.pinned(name))
