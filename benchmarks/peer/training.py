"""The peer of a model, and its update: fused optimizers, and sparse rows where that is exact."""

from typing import Any

import jax
import torch

from benchmarks.peer.cvae import PeerCVAE
from benchmarks.peer.frg import PeerFRG
from benchmarks.peer.layers import Compile
from focusjax.core.config import OptimizerConfig
from focusjax.models.base import Params
from focusjax.tokens.batches import Batch

Peer = PeerFRG | PeerCVAE


def peer_of(model: Any, params: Params, fuse: Compile, sparse: bool = False) -> Peer:
    weights = jax.device_get(params)
    if model.config.name == "frg":
        return PeerFRG(model, weights, fuse, sparse)
    return PeerCVAE(model, weights, fuse)


def autocast(device: str | None, precision: str) -> Any:
    return torch.autocast(str(device), torch.bfloat16, enabled=precision == "bfloat16")


class Trainer:
    """Updates a peer at a constant learning rate, since a schedule would cost nothing."""

    def __init__(self, peer: Peer, config: OptimizerConfig, weights: dict[str, float]) -> None:
        self.peer, self.config, self.weights = peer, config, weights
        self.table = peer.embed.table if peer.embed.sparse else None
        self.dense = {name: p for name, p in peer.named_parameters() if p is not self.table}
        self.optimizer: Any
        if config.name == "adam":
            biases = [p for name, p in self.dense.items() if "bias" in name]
            others = [p for name, p in self.dense.items() if "bias" not in name]
            self.optimizer = torch.optim.AdamW(
                [{"params": others}, {"params": biases, "weight_decay": 0.0}],
                config.learning_rate,
                (config.beta1, config.beta2),
                config.epsilon,
                config.weight_decay,
                fused=True,
            )
        else:
            self.optimizer = torch.optim.Adagrad(
                list(self.dense.values()),
                config.learning_rate,
                initial_accumulator_value=config.initial_accumulator,
                fused=peer.embed.table.is_cpu or None,
            )
        if self.table is not None:
            self.accumulator = torch.full_like(self.table, config.initial_accumulator)

    def update(self, batch: Batch, precision: str = "float32") -> torch.Tensor:
        self.peer.zero_grad()
        with autocast(self.peer.embed.table.device.type, precision):
            loss = self.peer.loss(batch, self.weights)
        loss.backward()
        with torch.no_grad():
            self._apply_gradients()
        return loss.detach()

    def _apply_gradients(self) -> None:
        gradients = [p.grad for p in self.dense.values() if p.grad is not None]
        rows = None if self.table is None or self.table.grad is None else self.table.grad.coalesce()
        divisor = None
        if self.config.clip_norm:
            everything = gradients if rows is None else [*gradients, rows.values()]
            divisor = (torch.nn.utils.get_total_norm(everything) / self.config.clip_norm).clamp(1)
            if self.optimizer.defaults["fused"]:
                self.optimizer.grad_scale = divisor  # A fused optimizer clips within its one pass.
            else:
                torch._foreach_div_(gradients, divisor)
        self.optimizer.step()
        if self.table is not None and rows is not None:
            ids, values = rows.indices()[0], rows.values() / (1 if divisor is None else divisor)
            self.accumulator.index_add_(0, ids, values.square())
            change = values * self.accumulator[ids].rsqrt()
            self.table.index_add_(0, ids, change, alpha=-self.config.learning_rate)
