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

_IGNORE_INDEX = -100


class Prompt(NamedTuple):
    tokens: list[int]
    by_lead: list[bool]

    def then(self, reply: list[int]) -> "Prompt":
        return Prompt(self.tokens + reply, self.by_lead + [True] * len(reply))


class Pair(NamedTuple):
    prompt: Prompt
    reply: list[int]


class CausalLM:
    """A model like GPT-2 or DialoGPT. Rows are padded on the left, so all replies end together."""

    auto_class = "AutoModelForCausalLM"
    padding_side = "left"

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
        """Tokenizes a user's text, which never gives a special token."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def prompt(self, example: Example) -> Prompt:
        data = self.config.data
        tokens = list[int]()
        by_lead = list[bool]()
        for turn in example.recent(data.max_turns):
            turn_tokens = [
                *self.encode(f"{turn.speaker}: {turn.text}".removeprefix(": ")),
                self.end,
            ]
            tokens += turn_tokens
            by_lead += [fold(turn.speaker) == fold(data.lead)] * len(turn_tokens)
        tokens, by_lead = Prompt(tokens, by_lead).then(self.encode(f"{data.lead or 'reply'}:"))
        return Prompt(tokens[-data.max_source_length :], by_lead[-data.max_source_length :])

    def pairs(self, example: Example) -> list[Pair]:
        prompt = self.prompt(example)
        limit = self.config.data.max_target_length
        return [Pair(prompt, [*self.encode(f" {r}"), self.end][:limit]) for r in example.replies]

    def pad(self, rows: Sequence[Sequence[int]], value: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], True, value, self.padding_side)

    def inputs(self, rows: Sequence[Prompt]) -> Tensors:
        return {
            "input_ids": self.pad([row.tokens for row in rows], self.end),
            "attention_mask": self.pad([[1] * len(row.tokens) for row in rows], 0),
        }

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        labels = self.pad([pair.reply for pair in pairs], _IGNORE_INDEX)
        return self.inputs([prompt.then(reply) for prompt, reply in pairs]) | {"labels": labels}

    def last_logits(self, inputs: Tensors, count: int) -> torch.Tensor:
        positions = (inputs["attention_mask"].cumsum(-1) - 1).clamp(min=0)
        arguments = inputs | {
            "position_ids": positions,
            "logits_to_keep": count,
            "use_cache": False,
        }
        accepted = {name: value for name, value in arguments.items() if name in self.arguments}
        return self.network(**accepted).logits[:, -count:]

    def loss(self, batch: Tensors) -> torch.Tensor:
        """Returns the cross-entropy of the reply's tokens alone."""
        labels = batch.pop("labels")
        logits = self.last_logits(batch, labels.shape[1] + 1)
        return cross_entropy(logits[:, :-1].flatten(0, 1), labels.flatten())

    def replies(self, prompts: Sequence[Prompt]) -> list[list[Candidate]]:
        decode = self.config.decode
        device = self.network.device
        inputs = {name: rows.to(device) for name, rows in self.inputs(prompts).items()}
        reply_start = 1 if self.network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        sequences = self.network.generate(
            **inputs,
            do_sample=False,
            num_beams=decode.beam_size,
            num_return_sequences=TOP,
            min_new_tokens=1,
            max_new_tokens=self.config.data.max_target_length,
            logits_processor=[_ngram_blocking(decode.block_ngrams, reply_start)]
            if decode.block_ngrams
            else [],
            eos_token_id=self.end,
            pad_token_id=self.end,
        )
        texts = self.tokenizer.batch_decode(sequences[:, reply_start:], skip_special_tokens=True)
        candidates = [Candidate(text=text.strip()) for text in texts]
        return [candidates[at : at + TOP] for at in range(0, len(candidates), TOP)]


def _ngram_blocking(n: int, reply_start: int) -> Any:
    """Blocks repeats within the reply. `no_repeat_ngram_size` would forbid quoting the history."""
    from transformers import NoRepeatNGramLogitsProcessor

    block = NoRepeatNGramLogitsProcessor(n)
    return lambda tokens, scores: block(tokens[:, reply_start:], scores)


class EncoderDecoder(CausalLM):
    """A model like T5 or BART."""

    auto_class = "AutoModelForSeq2SeqLM"
    padding_side = "right"

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        labels = self.pad([pair.reply for pair in pairs], _IGNORE_INDEX)
        return self.inputs([pair.prompt for pair in pairs]) | {"labels": labels}

    def loss(self, batch: Tensors) -> torch.Tensor:
        return self.network(**batch).loss


class TransferTransfo(CausalLM):
    """Adds speaker embeddings and a next-utterance classification loss (Wolf et al. 2019).

    Three new rows of the embedding hold the new weights: the other speakers', the lead's, and
    the classifier, whose score is its logit after a reply's last token.
    """

    _LM_LOSS_WEIGHT = 2.0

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
                layer.weight.data[self.words :] = 0.0  # The model then starts as pretrained.

    def inputs(self, rows: Sequence[Prompt]) -> Tensors:
        speakers = self.words + self.pad([row.by_lead for row in rows], 0).long()
        return super().inputs(rows) | {"token_type_ids": speakers}

    def batch(self, pairs: Sequence[Pair]) -> Tensors:
        """Adds each history with another row's reply, as a negative example."""
        shift = random.randrange(1, max(len(pairs), 2))
        others = [*pairs[shift:], *pairs[:shift]]
        wrong = [pair.prompt.then(other.reply) for pair, other in zip(pairs, others, strict=True)]
        return super().batch(pairs) | {f"wrong_{k}": v for k, v in self.inputs(wrong).items()}

    def loss(self, batch: Tensors) -> torch.Tensor:
        """Validation takes the replies' loss alone, as for every other model."""
        labels = batch.pop("labels")
        logits = self.last_logits(batch, labels.shape[1] + 1)
        lm_loss = cross_entropy(logits[:, :-1, : self.words].flatten(0, 1), labels.flatten())
        if not self.network.training:
            return lm_loss
        wrong = {name: batch[f"wrong_{name}"] for name in batch if f"wrong_{name}" in batch}
        scores = torch.stack([logits[:, -1, -1], self.last_logits(wrong, 1)[:, -1, -1]], dim=-1)
        return self._LM_LOSS_WEIGHT * lm_loss - scores.float().log_softmax(-1)[:, 0].mean()

    def replies(self, prompts: Sequence[Prompt]) -> list[list[Candidate]]:
        """Masks the new rows before the softmax.

        `suppress_tokens` acts after it, so GPT-2's words, whose logits lie far below 0, would be
        scored against them.
        """

        def hide_new_rows(_: Any, __: Any, logits: torch.Tensor) -> None:
            logits[..., self.words :] = -torch.inf

        with self.network.get_output_embeddings().register_forward_hook(hide_new_rows):
            return super().replies(prompts)


def open_dialogue_model(source: str, config: Tuning) -> CausalLM:
    if config.model.recipe == "transfertransfo":
        return TransferTransfo(source, config)
    kind = EncoderDecoder if load("AutoConfig", source).is_encoder_decoder else CausalLM
    return kind(source, config)
