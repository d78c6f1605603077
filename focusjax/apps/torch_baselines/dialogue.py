"""A pretrained model as a dialogue model: its inputs, its loss and its search.

A history is its turns as "speaker: text", each closed by the end token, as DialoGPT has them.
"""

import inspect
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from focusjax.apps.torch_baselines.config import Tuning
from focusjax.apps.torch_baselines.hub import load
from focusjax.core.candidates import TOP, Candidate
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.words import fold

Tensors = dict[str, torch.Tensor]

_IGNORED = -100


class Prompt(NamedTuple):
    tokens: list[int]
    by_lead: list[bool]

    def then(self, reply: list[int]) -> "Prompt":
        return Prompt(self.tokens + reply, self.by_lead + [True] * len(reply))


class Pair(NamedTuple):
    prompt: Prompt
    reply: list[int]


def _padded(rows: Sequence[Sequence[int]], value: int, side: str = "left") -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, value, side)


class Causal:
    """GPT-2, DialoGPT and their like. Rows are padded on the left, so all replies end together."""

    auto_class = "AutoModelForCausalLM"

    def __init__(self, source: str, config: Tuning) -> None:
        self.config = config
        self.tokenizer = load("AutoTokenizer", source)
        self.network = load(self.auto_class, source, dtype=torch.float32)
        # Chinese models often come with BERT's tokenizer, which has only a separator.
        ends = self.tokenizer.eos_token_id, self.tokenizer.sep_token_id
        if ends == (None, None):
            raise InputError(f"the tokenizer of {source} has no end token; choose another model")
        self.end = next(token for token in ends if token is not None)
        self.arguments = inspect.signature(self.network.forward).parameters
        longest = config.data.max_source_length + config.data.max_target_length
        if longest > (limit := getattr(self.network.config, "max_position_embeddings", longest)):
            raise InputError(f"{source} reads {limit} tokens at most; lower data.max_source_length")

    def encode(self, text: str) -> list[int]:
        """A user's text never gives a special token."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def prompt(self, example: Example) -> Prompt:
        data, tokens, by_lead = self.config.data, list[int](), list[bool]()
        for turn in example.recent(data.max_turns):
            said = [*self.encode(f"{turn.speaker}: {turn.text}".removeprefix(": ")), self.end]
            tokens += said
            by_lead += [fold(turn.speaker) == fold(data.lead)] * len(said)
        tokens, by_lead = Prompt(tokens, by_lead).then(self.encode(f"{data.lead or 'reply'}:"))
        return Prompt(tokens[-data.max_source_length :], by_lead[-data.max_source_length :])

    def pairs(self, example: Example) -> list[Pair]:
        prompt, limit = self.prompt(example), self.config.data.max_target_length
        return [Pair(prompt, [*self.encode(f" {r}"), self.end][:limit]) for r in example.replies]

    def inputs(self, rows: Sequence[Prompt]) -> Tensors:
        return {
            "input_ids": _padded([row.tokens for row in rows], self.end),
            "attention_mask": _padded([[1] * len(row.tokens) for row in rows], 0),
        }

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        labels = _padded([pair.reply for pair in pairs], _IGNORED)
        return self.inputs([prompt.then(reply) for prompt, reply in pairs]) | {"labels": labels}

    def last_logits(self, inputs: Tensors, count: int) -> torch.Tensor:
        positions = (inputs["attention_mask"].cumsum(-1) - 1).clamp(min=0)
        wanted = inputs | {"position_ids": positions, "logits_to_keep": count, "use_cache": False}
        taken = {name: value for name, value in wanted.items() if name in self.arguments}
        return self.network(**taken).logits[:, -count:]

    def loss(self, batch: Tensors) -> torch.Tensor:
        """Of the reply's tokens alone."""
        labels = batch.pop("labels")
        logits = self.last_logits(batch, labels.shape[1] + 1)
        return cross_entropy(logits[:, :-1].flatten(0, 1), labels.flatten())

    def replies(self, prompts: Sequence[Prompt]) -> list[list[Candidate]]:
        decode, device = self.config.decode, self.network.device
        inputs = {name: rows.to(device) for name, rows in self.inputs(prompts).items()}
        first = 1 if self.network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        found = self.network.generate(
            **inputs,
            do_sample=False,
            num_beams=decode.beam_size,
            num_return_sequences=TOP,
            min_new_tokens=1,
            max_new_tokens=self.config.data.max_target_length,
            logits_processor=[_blocking(decode.block_ngrams, first)] if decode.block_ngrams else [],
            eos_token_id=self.end,
            pad_token_id=self.end,
        )
        texts = self.tokenizer.batch_decode(found[:, first:], skip_special_tokens=True)
        candidates = [Candidate(text=text.strip()) for text in texts]
        return [candidates[at : at + TOP] for at in range(0, len(candidates), TOP)]


def _blocking(n: int, first: int) -> Any:
    """Within the reply alone. transformers' own setting would also forbid quoting the history."""
    from transformers import NoRepeatNGramLogitsProcessor

    block = NoRepeatNGramLogitsProcessor(n)
    return lambda tokens, scores: block(tokens[:, first:], scores)


class EncoderDecoder(Causal):
    """T5, BART and their like."""

    auto_class = "AutoModelForSeq2SeqLM"

    def inputs(self, rows: Sequence[Prompt]) -> Tensors:
        return {
            "input_ids": _padded([row.tokens for row in rows], self.end, "right"),
            "attention_mask": _padded([[1] * len(row.tokens) for row in rows], 0, "right"),
        }

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        labels = _padded([pair.reply for pair in pairs], _IGNORED, "right")
        return self.inputs([pair.prompt for pair in pairs]) | {"labels": labels}

    def loss(self, batch: Tensors) -> torch.Tensor:
        return self.network(**batch).loss


class TransferTransfo(Causal):
    """Wolf et al. 2019: speaker embeddings, and a loss for telling the true reply from another.

    Three new rows of the embedding hold the new weights: the other speakers', the lead's, and
    the classifier, whose score is its logit after a reply's last token.
    """

    _LANGUAGE_WEIGHT = 2.0

    def __init__(self, source: str, config: Tuning) -> None:
        super().__init__(source, config)
        if "token_type_ids" not in self.arguments:
            raise InputError(f"{source} takes no speaker embeddings; use a GPT-2 or DialoGPT model")
        self.words = len(self.tokenizer)
        if len(self.network.get_input_embeddings().weight) != self.words + 3:
            self.network.resize_token_embeddings(self.words + 3, mean_resizing=False)
            for layer in (
                self.network.get_input_embeddings(),
                self.network.get_output_embeddings(),
            ):
                layer.weight.data[self.words :] = 0.0  # so that it starts as it was pretrained

    def inputs(self, rows: Sequence[Prompt]) -> Tensors:
        speakers = self.words + _padded([row.by_lead for row in rows], 0).long()
        return super().inputs(rows) | {"token_type_ids": speakers}

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        """Each history is also followed by the reply of another row."""
        shift = random.randrange(1, max(len(pairs), 2))
        others = [*pairs[shift:], *pairs[:shift]]
        wrong = [own.prompt.then(other.reply) for own, other in zip(pairs, others, strict=True)]
        return super().batch(pairs) | {f"wrong_{k}": v for k, v in self.inputs(wrong).items()}

    def loss(self, batch: Tensors) -> torch.Tensor:
        """Validation takes the replies' loss alone, as for every other model."""
        labels = batch.pop("labels")
        logits = self.last_logits(batch, labels.shape[1] + 1)
        language = cross_entropy(logits[:, :-1, : self.words].flatten(0, 1), labels.flatten())
        if not self.network.training:
            return language
        wrong = {name: batch[f"wrong_{name}"] for name in batch if f"wrong_{name}" in batch}
        scores = torch.stack([logits[:, -1, -1], self.last_logits(wrong, 1)[:, -1, -1]], dim=-1)
        return self._LANGUAGE_WEIGHT * language - scores.float().log_softmax(-1)[:, 0].mean()

    def replies(self, prompts: Sequence[Prompt]) -> list[list[Candidate]]:
        """The new rows must go before the softmax. `suppress_tokens` comes after it, and GPT-2's
        words, whose logits lie far below 0, would be scored against them."""

        def hide_new_rows(_: Any, __: Any, logits: torch.Tensor) -> None:
            logits[..., self.words :] = -torch.inf

        with self.network.get_output_embeddings().register_forward_hook(hide_new_rows):
            return super().replies(prompts)


def open_dialogue_model(source: str, config: Tuning) -> Causal:
    if config.model.recipe == "transfertransfo":
        return TransferTransfo(source, config)
    kind = EncoderDecoder if load("AutoConfig", source).is_encoder_decoder else Causal
    return kind(source, config)
