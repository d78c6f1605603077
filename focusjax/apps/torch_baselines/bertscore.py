"""BERTScore (Zhang et al. 2020), without idf weights or rescaling."""

from focusjax.apps.torch_baselines.hub import load

# isort: split

from collections.abc import Iterable, Sequence

import torch

from focusjax.core.errors import InputError
from focusjax.core.streams import chunks

_BATCH_SIZE = 64
_PAIRS_PER_CHUNK = 4096
_MAX_CACHED_TEXTS = 20_000  # Systems share their references and stock replies.
_MAX_TOKENS = 512


class BERTScore:
    def __init__(self, source: str, layer: int) -> None:
        config = load("AutoConfig", source)
        if layer > config.num_hidden_layers:
            raise InputError(f"{source} has only {config.num_hidden_layers} layers")
        config.num_hidden_layers = layer  # The later layers are never run.
        self._tokenizer = load("AutoTokenizer", source)
        device = torch.accelerator.current_accelerator(check_available=True)
        self._network = load("AutoModel", source, config=config).to(device).eval()
        self._embeddings: dict[str, torch.Tensor] = {}

    def __call__(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[float, float, float]]:
        """Returns P, R and F1 of each reply against its reference, from 0 to 100."""
        scores = []
        for part in chunks(pairs, _PAIRS_PER_CHUNK):
            if len(self._embeddings) > _MAX_CACHED_TEXTS:
                self._embeddings.clear()
            new = {text for pair in part for text in pair} - self._embeddings.keys()
            for texts in chunks(sorted(new, key=lambda text: (len(text), text)), _BATCH_SIZE):
                self._embeddings.update(zip(texts, self._embed(texts), strict=True))
            scores += [_greedy_match(*map(self._embeddings.__getitem__, pair)) for pair in part]
        return scores

    @torch.inference_mode()
    def _embed(self, texts: Sequence[str]) -> list[torch.Tensor]:
        # Without a space, RoBERTa would read a first word as the middle of one.
        inputs = self._tokenizer(
            [f" {text.strip()}".rstrip() for text in texts],
            padding=True,
            truncation=True,
            max_length=min(_MAX_TOKENS, self._tokenizer.model_max_length),
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self._network.device)
        states = torch.nn.functional.normalize(self._network(**inputs).last_hidden_state, dim=-1)
        masks = inputs["attention_mask"].bool()
        return [row[mask].cpu() for row, mask in zip(states, masks, strict=True)]


def _greedy_match(reply: torch.Tensor, reference: torch.Tensor) -> tuple[float, float, float]:
    """CLS and SEP can be matched, but are not averaged over. An empty text scores 0."""
    if min(len(reply), len(reference)) <= 2:
        return 0.0, 0.0, 0.0
    cosines = 100 * (reply @ reference.T).numpy()
    precision, recall = float(cosines.max(1)[1:-1].mean()), float(cosines.max(0)[1:-1].mean())
    return precision, recall, 2 * precision * recall / (precision + recall)
