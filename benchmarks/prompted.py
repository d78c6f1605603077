"""A control for `frg_lm`: an instruction-tuned model with a prompt, and no training.

Usage: python -m benchmarks.prompted MODEL INPUTS.jsonl LEAD > PREDICTIONS.jsonl

The lead's earlier turns are the assistant's, so the model has examples of their manner. It writes
one greedy reply and two samples, each cut after its second whole sentence.
"""

import json
import re
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LogitsProcessorList,
    StoppingCriteriaList,
)

from focusjax.core.candidates import TOP, Candidate, Prediction

_PROMPT = (
    "You are a warm, experienced peer supporter in an online chat with someone who is going "
    "through a hard time. Answer their last message in one or two short sentences. Show that you "
    "understand how they feel, ask one open question, or make one gentle suggestion. Do not "
    "repeat yourself, and do not make lists."
)
_MOST_READ, _MOST_WRITTEN = 1280, 56  # These are in tokens.
_SENTENCES = re.compile(r"(?:.+?[.!?]+(?=\s|$)){1,2}")


def _prompt(tokenizer: Any, turns: list[dict[str, str]], lead: str) -> torch.Tensor:
    messages = [
        {"role": "assistant" if is_lead else "user", "content": " ".join(t["text"] for t in own)}
        for is_lead, own in groupby(turns, lambda turn: turn["speaker"] == lead)
    ]
    while True:
        chat = [{"role": "system", "content": _PROMPT}, *messages]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        ids = tokenizer(text, return_tensors="pt").input_ids
        if ids.shape[1] <= _MOST_READ or len(messages) == 1:
            return ids
        del messages[0]


def _first_is_greedy(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    scores[0, scores[0] < scores[0].max()] = -torch.inf
    return scores


@torch.inference_mode()
def replies(model: Any, tokenizer: Any, ids: torch.Tensor) -> list[str]:
    def texts_of(rows: torch.Tensor) -> list[str]:
        texts = tokenizer.batch_decode(rows[:, ids.shape[1] :], skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    def have_two_sentences(rows: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([len(re.findall(r"[.!?] ", text)) >= 2 for text in texts_of(rows)])

    cache = model.model(ids[:, :-1], use_cache=True).past_key_values
    cache.batch_repeat_interleave(TOP)
    written = model.generate(
        ids.repeat(TOP, 1),
        attention_mask=torch.ones(TOP, ids.shape[1]),
        past_key_values=cache,
        max_new_tokens=_MOST_WRITTEN,
        do_sample=True,
        temperature=0.6,
        top_k=10,
        logits_processor=LogitsProcessorList([_first_is_greedy]),
        stopping_criteria=StoppingCriteriaList([have_two_sentences]),
    )
    lines = texts_of(written)
    return [whole[0] if (whole := _SENTENCES.match(line)) else line for line in lines if line]


def main(name: str, inputs: Path, lead: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    torch.manual_seed(0)
    for record in map(json.loads, inputs.read_bytes().splitlines()):
        texts = replies(model, tokenizer, _prompt(tokenizer, record["turns"], lead))
        candidates = [Candidate(text=text) for text in texts]
        line = Prediction(id=record["id"], candidates=candidates).model_dump_json()
        sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
