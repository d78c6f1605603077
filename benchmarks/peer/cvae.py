"""The focus-constrained CVAE in PyTorch: fused GRUs, with only the coverage in a loop."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peer import layers
from benchmarks.peer.layers import known, linear, masked_softmax, recurrent, run_bidirectional
from benchmarks.peer.search import Decoding, State
from focusjax.layers.latent import MAX_LOG_VARIANCE
from focusjax.models.base import Params
from focusjax.models.cvae.model import FocusCVAE
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD, START


def _attend(
    keys: Tensor, history: Tensor, vector: Tensor, mask: Tensor, queries: Tensor, covered: Tensor
) -> Tensor:
    """Computes Eq. 4 to 6. Pooled `history` is already multiplied into the source's states."""
    if history.ndim > 1:
        scores = layers.additive_scores(keys, queries + covered @ history, vector)
        return masked_softmax(scores, mask)
    keys = torch.addcmul(keys.unsqueeze(-3), covered[..., None], history)
    scores = layers.additive_scores(keys, queries.unsqueeze(-2), vector)
    return masked_softmax(scores.squeeze(-2), mask)


def _sequence_loss(logits: Tensor, target: Tensor, speakable: Tensor, smoothing: float) -> Tensor:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    of_target = log_probs.gather(-1, target[..., None])[..., 0]
    if torch.compiler.is_compiling():
        uniform = (log_probs * speakable).sum(-1)
    else:
        uniform = log_probs @ speakable
    return -((1 - smoothing) * of_target + smoothing * uniform).masked_fill(target == PAD, 0).sum()


def _bag_of_words(logits: Tensor, present: Tensor) -> Tensor:
    share = present.mean(-1, keepdim=True)
    weights = torch.where(present > 0, 1 - share, share)
    return functional.binary_cross_entropy_with_logits(logits, present, weights, reduction="sum")


class PeerCVAE(nn.Module):
    penalty: Tensor

    def __init__(self, model: FocusCVAE, weights: Params, fuse: layers.Compile) -> None:
        super().__init__()
        self.config, self.sizes = model.config, model.sizes
        encoder, decoder = range(self.config.encoder_layers), range(self.config.decoder_layers)
        self.embed = layers.Embedding(weights["embed"], sparse=False)  # Adam moves every row.
        self.encoder = nn.ModuleList(recurrent(nn.GRU, weights[f"encoder_{n}"]) for n in encoder)
        self.merge = nn.ModuleList(linear(weights[f"merge_{n}"]) for n in encoder)
        self.prior = linear(weights["prior"]["linear"])
        self.recognition = linear(weights["recognition"]["linear"])
        self.focus_scores = layers.AdditiveAttention(weights["focus_scores"])
        self.latent_state = linear(weights["latent_state"]) if "latent_state" in weights else None
        self.decoder = nn.ModuleList(recurrent(nn.GRU, weights[f"decoder_{n}"]) for n in decoder)
        self.scores = layers.AdditiveAttention(weights["attention"]["scores"])
        self.history = linear(weights["attention"]["history"])
        self.output = linear(weights["output"])
        self.bow_hidden = linear(weights["bag_of_words"]["hidden"])
        self.bow_output = linear(weights["bag_of_words"]["output"])
        self.dropout = nn.Dropout(self.config.dropout)
        self.register_buffer("penalty", layers.control_penalty(model.sizes))
        self.attend = fuse(_attend)
        self.sequence_loss = fuse(_sequence_loss)
        self.bag_of_words = fuse(_bag_of_words)

    def encode(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the states, mask and mean, from tokens and a mask that are on the host."""
        lengths, device = mask.sum(-1), self.penalty.device
        tokens, mask = (x[:, : int(lengths.max())].to(device) for x in (tokens, mask))
        states = embedded = self.dropout(self.embed(tokens))
        for layer, merge in zip(self.encoder, self.merge, strict=True):
            states = self.dropout(merge(run_bidirectional(layer, states, lengths)[0]))
        states = states + embedded
        return states, mask, (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def gaussian(self, network: nn.Module, summary: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = network(summary).float().chunk(2, -1)
        return mean, log_variance.clamp(-MAX_LOG_VARIANCE, MAX_LOG_VARIANCE)

    def prepare(self, states: Tensor, mask: Tensor, mean: Tensor, z: Tensor) -> State:
        """Returns the focus, first state and attention inputs for z of [sample, batch, latent]."""
        keys, queries = self.focus_scores.key(states), self.focus_scores.query(z)
        scores = layers.additive_scores(keys, queries[:, :, None], self.focus_scores.vector)
        focus = masked_softmax(scores[:, :, 0], mask)
        first = mean + self.latent_state(z) if self.latent_state else mean.expand(len(z), -1, -1)

        def project_with_focus(layer: nn.Linear) -> Tensor:
            weight = layer.weight
            return functional.linear(states, weight[:, :-1]) + focus[..., None] * weight[:, -1]

        pooled = self.config.coverage == "pooled"
        history = project_with_focus(self.history) if pooled else self.history.weight[:, 0]
        return focus, first, project_with_focus(self.scores.key), history

    def predict(self, outputs: Tensor, context: Tensor) -> Tensor:
        features = self.dropout(torch.cat([outputs, context], -1))
        if self.embed.bias is None:
            return functional.linear(features, self.output.weight, self.output.bias + self.penalty)
        features = self.output(features) + context
        return functional.linear(features, self.embed.table, self.embed.bias + self.penalty)

    def loss(self, batch: Batch, weights: dict[str, float]) -> Tensor:
        source, target = (known(torch.tensor(array).long(), self.sizes) for array in batch[:2])
        words = (target != PAD) & (target != END)
        states, mask, mean = self.encode(source, source != PAD)
        *_, reply = self.encode(target, words)
        target, words = target.to(mean.device), words.to(mean.device)
        steps = target != PAD
        mu, log_var = self.gaussian(self.recognition, torch.cat([mean, reply], -1))
        prior_mu, prior_log_var = self.gaussian(self.prior, mean)
        log_ratio = log_var - prior_log_var
        kl = (log_ratio.exp() + (mu - prior_mu) ** 2 / prior_log_var.exp() - 1 - log_ratio) / 2
        z = mu + (log_var / 2).exp() * torch.randn_like(mu)
        focus, first, keys, history = self.prepare(states, mask, mean, z[None])

        outputs = self.dropout(self.embed(functional.pad(target[:, :-1], (1, 0), value=START)))
        for layer in self.decoder:
            outputs = outputs + layer(outputs, first.contiguous())[0]
        queries = outputs
        if self.config.coverage == "pooled":
            queries = torch.cat([first[0, :, None], outputs[:, :-1]], 1)
        attend = partial(self.attend, keys, history, self.scores.vector, mask[:, None])
        covered = torch.zeros_like(focus[:, :, None])
        attended = []
        for query in self.scores.query(queries).split(1, 1):
            attended.append(attend(query[None], covered))
            covered = covered + attended[-1]
        attention = torch.cat(attended, 2)[0]

        speakable = (self.penalty == 0) / (self.penalty == 0).sum()
        logits = self.predict(outputs, attention @ states)
        sequence = self.sequence_loss(logits, target, speakable, self.config.label_smoothing)
        goal = focus[0].detach() if self.config.one_way_constraint else focus[0]
        gap = (attention * steps[..., None]).sum(1) / steps.sum(1, keepdim=True) - goal
        distance = gap.square().sum(-1) if self.config.squared_focus_loss else gap.norm(dim=-1)
        bow_logits = self.bow_output(self.bow_hidden(torch.cat([mean, z], -1)).tanh()).float()
        present = torch.zeros_like(bow_logits).scatter_reduce_(1, target, words.float(), "amax")
        by_example = (
            weights["focus"] * distance.sum()
            + weights["kl_penalty"] * kl.clamp(min=self.config.free_bits).sum()
            + weights["bag_of_words"] * self.bag_of_words(bow_logits, present)
        )
        return weights["sequence"] * sequence / steps.sum() + by_example / len(target)

    def start(self, source: Tensor, conditions: int, width: int) -> Decoding:
        states, mask, mean = self.encode(known(source, self.sizes), source != PAD)
        mu, log_var = self.gaussian(self.prior, mean)
        z = mu + (log_var / 2).exp() * torch.randn_like(mu.expand(conditions, -1, -1))
        focus, first, keys, history = self.prepare(states, mask, mean, z)
        first, covered = (x[:, :, None].repeat(1, 1, width, 1) for x in (first, focus * 0))
        attend = partial(self.attend, keys, history, self.scores.vector, mask[:, None])

        def step(state: State, tokens: Tensor, choose: Decoding.Choose) -> tuple[State, State]:
            *before, last, covered = state
            output = self.embed(tokens)
            after = []
            for layer, hidden in zip(self.decoder, before, strict=True):
                flat = output.flatten(0, 2), hidden.flatten(0, 2)
                after.append(torch.gru_cell(*flat, *layer.all_weights[0]).view_as(hidden))
                output = output + after[-1]
            query = self.scores.query(last if self.config.coverage == "pooled" else output)
            attention = attend(query, covered)
            logits = self.predict(output, attention @ states)
            shortlist = choose(logits.log_softmax(-1, dtype=torch.float32), slice(None))
            return (*after, output, covered + attention), shortlist

        return Decoding((*[first] * len(self.decoder), first, covered), step, -torch.inf)
