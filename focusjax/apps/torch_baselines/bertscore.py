"""BERTScore (Zhang et al. 2020), without idf weights or rescaling."""

from focusjax.apps.torch_baselines.hub import load

# isort: split

from collections.abc import Iterable, Sequence

import torch

from focusjax.core.errors import InputError
from focusjax.core.streams import chunks

_TEXTS_A_BATCH = 64
_PAIRS_A_ROUND = 4096
_MOST_KEPT = 20_000  # texts whose vectors are kept, as systems share references and stock replies
_LONGEST = 512  # tokens


class BERTScore:
    def __init__(self, source: str, layer: int) -> None:
        config = load("AutoConfig", source)
        if layer > config.num_hidden_layers:
            raise InputError(f"{source} has only {config.num_hidden_layers} layers")
        config.num_hidden_layers = layer  # the later ones are never run
        self._tokenizer = load("AutoTokenizer", source)
        device = torch.accelerator.current_accelerator(check_available=True)
        self._network = load("AutoModel", source, config=config).to(device).eval()
        self._vectors: dict[str, torch.Tensor] = {}

    def __call__(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[float, float, float]]:
        """P, R and F1 of each reply against its reference, from 0 to 100."""
        scores = []
        for part in chunks(pairs, _PAIRS_A_ROUND):
            if len(self._vectors) > _MOST_KEPT:
                self._vectors.clear()
            new = {text for pair in part for text in pair} - self._vectors.keys()
            for texts in chunks(sorted(new, key=lambda text: (len(text), text)), _TEXTS_A_BATCH):
                self._vectors.update(zip(texts, self._embed(texts), strict=True))
            scores += [_match(*map(self._vectors.__getitem__, pair)) for pair in part]
        return scores

    @torch.inference_mode()
    def _embed(self, texts: Sequence[str]) -> list[torch.Tensor]:
        # Without a space, RoBERTa would read a first word as the middle of one.
        inputs = self._tokenizer(
            [f" {text.strip()}".rstrip() for text in texts],
            padding=True,
            truncation=True,
            max_length=min(_LONGEST, self._tokenizer.model_max_length),
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self._network.device)
        states = torch.nn.functional.normalize(self._network(**inputs).last_hidden_state, dim=-1)
        real = inputs["attention_mask"].bool()
        return [own[mask].cpu() for own, mask in zip(states, real, strict=True)]


def _match(reply: torch.Tensor, reference: torch.Tensor) -> tuple[float, float, float]:
    """CLS and SEP can be matched, but are not averaged over. An empty text scores 0."""
    if min(len(reply), len(reference)) <= 2:
        return 0.0, 0.0, 0.0
    cosines = 100 * (reply @ reference.T).numpy()
    precision, recall = float(cosines.max(1)[1:-1].mean()), float(cosines.max(0)[1:-1].mean())
    return precision, recall, 2 * precision * recall / (precision + recall)
