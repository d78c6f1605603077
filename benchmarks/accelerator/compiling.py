"""Compiles programs for an H100 on a machine without one, and counts their launches and memory.

It needs JAX's CUDA plugin. Nothing is run, so it says nothing of speed.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

from benchmarks.accelerator.launches import count_launches
from benchmarks.made_up import LLAMA_8B, SMOLLM2, SMOLLM2_1_7B, write_description
from focusjax.core.devices import USABLE_MEMORY, bytes_needed
from focusjax.core.sharding import along, weight_sharding
from focusjax.layers.kernels.forms import Form, form
from focusjax.models.lm.backbone import read_tokens
from focusjax.models.protocols import BACKBONE
from focusjax.runs.presets import load_config
from focusjax.training import step
from focusjax.training.optimizers import make_optimizer
from focusjax.training.programs import Programs
from focusjax.training.workload import Conversations, Workload

Row = dict[str, Any]

CARDS = {"T4": 15e9, "L4": 22.5e9, "H100": 80e9}  # A program can have about so many bytes of each.
_H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{ major: 9 }",
}
_LARGER_BATCH = {"frg_paper": 128, "cvae_paper": 2048, "frg_lm": 4}


@cache
def _devices(count: int) -> list[Any]:
    card = " ".join(f"{name}: {value}" for name, value in _H100.items())
    target = (
        f'gpu_device_info {{ {card} }} platform_name: "CUDA" '
        'dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    try:
        found = topologies.get_topology_desc(
            "", "cuda", target_config=target, topology=f"1x1x{count}"
        )
    except (RuntimeError, NotImplementedError) as error:
        raise RuntimeError(f"compiling for a GPU needs the cuda13 extra: {error}") from None
    return list(found.devices)


def _placed(tree: Any, sharding_of: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding_of(x)), tree
    )


@dataclass(frozen=True)
class Compiler:
    """It compiles a workload in bfloat16, from shapes alone."""

    preset: str
    workload: Workload
    devices: int = 1

    @classmethod
    def of(cls, preset: str, backbone: Path | None = None, devices: int = 1) -> "Compiler":
        settings = {"model.precision": "bfloat16"} | (
            {"model.backbone": backbone} if backbone else {}
        )
        workload = Workload.of(load_config(preset, settings))
        if isinstance(workload, Conversations):
            # No weight is read: their shapes take the place of the workload's own backbone.
            architecture = workload.stages[-1].model.architecture
            shapes = architecture.shapes()
            vars(workload)["backbone"] = {
                BACKBONE: {
                    "weights": jax.tree.map(
                        lambda x: x.update(dtype=jnp.bfloat16) if x.ndim == 2 else x, shapes
                    ),
                    "scales": jax.tree.map(lambda x: x.update(shape=()), shapes),
                    "tokens": read_tokens(str(backbone), architecture.vocab_size),
                }
            }
        return cls(preset, workload, devices)

    def update(self, rows: int | None = None, kernels: Form = "batched") -> Row:
        config, stage = self.workload.config, self.workload.stages[-1]
        rows = rows or config.train.batch_size
        optimizer = make_optimizer(config.optimizer, stage.learning_rate_scale)
        update = partial(step.update, stage.model, optimizer)
        if config.optimizer.averaging:
            update = partial(step.update_and_average, update, config.optimizer.averaging)
        devices = _devices(self.devices)
        batch = jax.tree.map(lambda x: x[None], self.workload.batches(rows)[0])
        with form(kernels):
            state = self._whole(Programs(config, stage).state_shapes())
            rest = self._whole((jax.eval_shape(jax.random.key, 0), np.int32(0)))
            arguments = state, _placed(batch, lambda _: along(1, devices)), *rest, self._backbone()
            jitted = jax.jit(
                partial(update, None), donate_argnums=0, out_shardings=along(None, devices)
            )
            name = "update" if kernels == "batched" else f"update with {kernels}"
            return self._count(name, rows, jitted.lower(*arguments))

    def search(self) -> Row:
        config, stage = self.workload.config, self.workload.stages[-1]
        source = self.workload.batches(config.decode.batch_size)[0].source
        with form("batched"):
            params, source = self._whole((Programs(config, stage).state_shapes().params, source))
            lowered = jax.jit(self.workload.find_replies).lower(
                {"params": params, **self._backbone()}, source
            )
            return self._count("search", config.decode.batch_size, lowered)

    def _whole(self, tree: Any) -> Any:
        return _placed(tree, lambda _: along(None, _devices(self.devices)))

    def _backbone(self) -> Any:
        return _placed(
            self.workload.backbone, lambda x: weight_sharding(x.shape, _devices(self.devices))
        )

    def _count(self, program: str, rows: int, lowered: jax.stages.Lowered) -> Row:
        start = time.perf_counter()
        compiled = lowered.compile()
        seconds = round(time.perf_counter() - start)
        launches = count_launches(compiled.as_text() or "", self.workload.target_length)
        return {
            "preset": self.preset,
            "program": program,
            "launches": launches.total(),
            "memory_bytes": bytes_needed(compiled),
            "batch_size": rows,
            "devices": self.devices,
            "compile_s": seconds,
        }


def largest_batches(small: Row, large: Row) -> dict[str, int]:
    """Extends the line through two updates' memory to the share of each card that training uses."""
    rows, memory = (large[key] - small[key] for key in ("batch_size", "memory_bytes"))
    room = {card: USABLE_MEMORY * size - small["memory_bytes"] for card, size in CARDS.items()}
    return {card: small["batch_size"] + int(room[card] * rows // memory) for card in CARDS}


def rows_of(part: str, work: Path) -> Iterator[Row]:
    if part == "kernels":
        compiler = Compiler.of("frg_paper")
        yield compiler.update(kernels="pallas")
        # Only a GPU can say how much scratch memory cuDNN wants, so that is left out.
        sizes = "jax.experimental.rnn.gpu_rnn.compute_rnn_workspace_reserve_space_sizes"
        with mock.patch(sizes, return_value=(1, 1)):
            yield compiler.update(kernels="cudnn")
    elif part == "large":
        for name, settings, devices in ("SmolLM2-1.7B", SMOLLM2_1_7B, 1), ("Llama 8B", LLAMA_8B, 8):
            compiler = Compiler.of("frg_lm", write_description(work / name, settings), devices)
            yield compiler.update(devices) | {"backbone": name}
    else:
        backbone = write_description(work / "backbone", SMOLLM2) if part == "lm" else None
        compiler = Compiler.of("frg_lm" if backbone else f"{part}_paper", backbone)
        yield (usual := compiler.update())
        yield compiler.search()
        larger = compiler.update(_LARGER_BATCH[compiler.preset])
        yield larger | {"program": "larger update", "largest_batch": largest_batches(usual, larger)}
