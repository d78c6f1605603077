"""A backbone's tokenizer, and what each of its tokens means for a reply.

Many tokenizers have one token for the last characters of a line and its line break, such as ".\\n".
The backbone reads and predicts those. To the search, each is its *stem*, here ".", and then END.
"""

from typing import Any

import numpy as np

from focusjax.core.errors import require_extra
from focusjax.models.base import Params


def open_tokenizer(content: bytes, legacy: bool) -> Any:
    """It takes all text as text, even where that spells a control token."""
    require_extra("lm", "tokenizers")
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(content)
    if not legacy:
        tokenizer.add_special_tokens(list(_markup(tokenizer).values()))
        if getattr(tokenizer.model, "dropout", None):  # It would split at random.
            tokenizer.model.dropout = None
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _markup(tokenizer: Any) -> dict[int, str]:
    """The added tokens, such as <think>, that control a model without being called special."""
    return {
        number: token.content
        for number, token in tokenizer.get_added_tokens_decoder().items()
        if not token.special and not set(token.content).isdisjoint("<>[]|")
    }


def _last_token(tokenizer: Any, text: str) -> int:
    return tokenizer.encode(text, add_special_tokens=False).ids[-1]


def _spellings(tokenizer: Any, ids: list[int]) -> list[str]:
    """Each follows a word, so that its leading space shows. Special tokens are empty."""
    word = _last_token(tokenizer, "a")
    before = len(tokenizer.decode([word]))
    return [text[before:] for text in tokenizer.decode_batch([[word, n] for n in ids])]


def line_break(tokenizer: Any) -> int:
    return _last_token(tokenizer, "\n")


def line_endings(tokenizer: Any, legacy: bool) -> dict[int, int]:
    """Maps each token that ends a line to its stem.

    The stem of one that holds only spaces is the line break. One whose characters are no token
    without the line break is its own stem.
    """
    end = line_break(tokenizer)
    stems = {end: end}
    if legacy:
        return stems
    vocabulary, symbol = tokenizer.get_vocab(), tokenizer.id_to_token(end)
    carriage_return = tokenizer.id_to_token(_last_token(tokenizer, "a\r"))
    ids = sorted(n for piece, n in vocabulary.items() if symbol in piece or "\n" in piece)
    for number, text in zip(ids, _spellings(tokenizer, ids), strict=True):
        before, found, _ = text.partition("\n")
        if found:
            stem = tokenizer.id_to_token(number).partition(symbol)[0].removesuffix(carriage_return)
            stems[number] = vocabulary.get(stem, number) if before.strip() else end
    return stems


def token_tables(tokenizer: Any, size: int, legacy: bool) -> Params:
    """What the model needs to know of the tokens, by the backbone's ids."""
    spellings = _spellings(tokenizer, list(range(size)))
    endings = line_endings(tokenizer, legacy)
    stems, groups = np.unique(list(endings.values()), return_inverse=True)
    return {
        "end": np.int32(line_break(tokenizer)),
        "speakable": np.array([bool(text) and "\n" not in text for text in spellings]),
        "endings": np.array(list(endings), np.int32),
        "groups": groups.astype(np.int32),  # For each ending, the place of its stem in `stems`.
        "stems": stems.astype(np.int32),
        # A legacy run counts these in its softmax, but must not write them.
        "markup": np.array(list(_markup(tokenizer)), np.int32),
    }
