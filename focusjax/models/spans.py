"""Finds the words and short phrases of a text that a reply could repeat, among its tokens.

A mask of spans has the axes [start, length], where the lengths count from one token. A flattened
one ends with the empty span, which stands for repeating nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import regex
from jaxtyping import Array, Bool, Float, Int, Shaped

from focusjax.models.base import Model, Params, Sizes, count, occurrences
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import PAD, UNK

MAX_LENGTH = 6  # A span has at most this many tokens.
LETTERS, HAN, SPACE = 1, 2, 3  # These are the kinds of token that can be part of a word.

Text = Int[Array, "batch length"]
Spans = Bool[Array, "batch length longest"]
Span = Int[Array, "*#batch longest"]  # These are its tokens, padded.

_HAN = regex.compile(r"\p{Han}")
_IN_A_WORD = regex.compile(r"[\p{L}\p{M}\p{N}'’]*")
# A Han character is commoner than the words that hold it, and few are words on their own. So it
# counts as half a word while its IDF is this close to the threshold.
_HAN_SLACK = 1.5
_MAX_REPLIES = 500_000


class Lexicon(NamedTuple):
    """Statistics of each token. The fields name stored parameters."""

    idf: Float[Array, " vocab"]  # The documents are the training replies.
    begins_word: Float[Array, " vocab"]
    in_word: Float[Array, " vocab"]  # It is LETTERS, HAN or SPACE, or 0 for punctuation.
    content: Float[Array, " vocab"]  # It is 0 for a common token. A span's must add up to 1.


def describe(spelling: str | None, idf: float, least_idf: float) -> tuple[float, ...]:
    """Returns a token's row of the lexicon. A control token has None as its spelling."""
    text = (spelling or "").lstrip()
    if spelling is None or not _IN_A_WORD.fullmatch(text):
        return idf, 1, 0, 0
    han_count = len(_HAN.findall(text))
    content = float(idf > least_idf and text.strip("'’") != "")
    if han_count == 1:
        content = sum(0.5 for slack in (-_HAN_SLACK, _HAN_SLACK) if idf > least_idf + slack)
    kind = HAN if han_count else LETTERS if text else SPACE
    return idf, text != spelling or han_count > 0, kind, content


def count_lexicon(replies: Ragged, codec: Codec, sizes: Sizes, least_idf: float) -> Params:
    bounds = replies.bounds[: _MAX_REPLIES + 1]
    document_counts = occurrences(Ragged(replies.tokens[: bounds[-1]], bounds), sizes).sum(0)
    least_idf = min(least_idf, np.log(len(bounds)) / 2)  # In a small corpus, no word is rare.
    spellings = [*[None] * sizes.first_piece, *map(codec.spell, codec.vocabulary.pieces)]
    idfs = np.log(len(bounds) / (1 + document_counts)).tolist()
    rows = [describe(*token, least_idf) for token in zip(spellings, idfs, strict=True)]
    return dict(zip(Lexicon._fields, np.array(rows, float).T, strict=True))


def lexicon_of(model: Model) -> Lexicon:
    """Declares a lexicon in a model's `setup`. Its `counted` fills it in with `count_lexicon`."""
    ones = jnp.ones(model.sizes.vocabulary)
    return Lexicon(*(count(model, name, ones) for name in Lexicon._fields))


def windows(
    values: Shaped[Array, "batch length *rest"], shift: int = 0
) -> Shaped[Array, "batch length longest *rest"]:
    """Returns the value at each span's last token, or `shift` after it. Past the end it is 0."""
    padded = jnp.pad(values, [(0, 0), (0, MAX_LENGTH + shift)] + [(0, 0)] * (values.ndim - 2))
    length = values.shape[1]
    return jnp.stack([padded[:, n + shift :][:, :length] for n in range(MAX_LENGTH)], axis=2)


def flatten(
    values: Shaped[Array, "batch length longest"], empty: Shaped[Array, " batch"]
) -> Shaped[Array, "batch span"]:
    return jnp.concatenate([jax.lax.collapse(values, 1), empty[:, None]], axis=-1)


def tokens_of(text: Text) -> Int[Array, "batch span longest"]:
    """Returns the tokens of every span, in flattened order."""
    tokens = jnp.where(np.tri(MAX_LENGTH, dtype=bool), windows(text)[:, :, None], PAD)
    return jnp.pad(jax.lax.collapse(tokens, 1, 3), ((0, 0), (0, 1), (0, 0)))


def positions(length: int) -> Bool[np.ndarray, "span length"]:
    """Marks the positions that each span covers."""
    offsets = np.arange(length) - np.arange(length)[:, None, None]
    covered = (offsets >= 0) & (offsets <= np.arange(MAX_LENGTH)[:, None])
    return np.pad(covered.reshape(-1, length), ((0, 1), (0, 0)))


def _shift_right(values: Shaped[Array, "batch length"]) -> Shaped[Array, "batch length"]:
    return jnp.pad(values, ((0, 0), (1, 0)))[:, :-1]


def _begin_words(text: Text, lexicon: Lexicon) -> Bool[Array, "batch length"]:
    return (lexicon.begins_word[text] > 0) | _shift_right(lexicon.in_word[text] == HAN)


def _end_words(text: Text, lexicon: Lexicon) -> Spans:
    return ~windows(~_begin_words(text, lexicon), shift=1)


def informative(text: Text, lexicon: Lexicon) -> Spans:
    """Marks runs of whole words that have no punctuation, and begin and end with a rare one."""
    begins = _begin_words(text, lexicon)
    content = lexicon.content[text]
    word = begins.cumsum(-1)
    is_rare = ((word[:, :, None] == word[:, None]) & (content[:, None] > 0)).any(-1)
    edges = (begins & is_rare)[..., None] & windows(is_rare) & _end_words(text, lexicon)
    unbroken = windows(lexicon.in_word[text]).cumprod(-1) > 0
    return edges & unbroken & (windows(content).cumsum(-1) >= 1)


def repeated(post: Text, reply: Int[Array, "batch target"], lexicon: Lexicon) -> Spans:
    """Marks the post's informative spans that the reply holds, unless a longer one overlaps."""
    equal = (windows(post)[:, :, None] == windows(reply)[:, None]).cumprod(-1) > 0
    found = (equal & _end_words(reply, lexicon)[:, None]).any(2) & informative(post, lexicon)
    lengths = jnp.arange(1, MAX_LENGTH + 1)
    found_lengths = jax.lax.collapse(jnp.where(found, lengths, 0), 1)
    longest = jnp.where(positions(post.shape[1])[:-1], found_lengths[..., None], 0).max(1)
    return found & (longest[..., None] == lengths) & (windows(longest) == lengths)


def sample(
    text: Text, weights: Shaped[Array, "batch span"], uniform: Float[Array, " batch"]
) -> Int[Array, "batch longest"]:
    """Samples a span by its inverse CDF, so that the result does not depend on the padding."""
    cumulative = weights.cumsum(-1)
    index = (cumulative >= cumulative[:, -1:] * (1 - uniform[:, None])).argmax(-1)
    return tokens_of(text)[jnp.arange(len(text)), index]


def sample_from_reply(
    reply: Text, lexicon: Lexicon, uniform: Float[Array, " batch"]
) -> Int[Array, "batch longest"]:
    """Samples a span of the reply itself, so that one that repeats nothing can still teach."""
    words = windows(lexicon.begins_word[reply]).cumsum(-1)
    weights = jnp.where(informative(reply, lexicon), jnp.exp(-2 * words), 0.0)  # Phrases are rare.
    return sample(reply, flatten(weights, (~weights.any((1, 2))).astype(float)), uniform)


def marked(text: Text, marks: Bool[Array, "batch length"], lexicon: Lexicon) -> tuple[Text, Spans]:
    """Makes a span of each run of marks, or of each of its words if the run is too long.

    A run with an unknown token is dropped. The text is returned too, with a space in place of any
    punctuation that a run follows without one.
    """
    unspaced = jnp.pad(marks & ~_begin_words(text, lexicon), ((0, 0), (0, 1)))[:, 1:]
    spaces = unspaced & jnp.isin(lexicon.in_word[text], jnp.array([0, SPACE])) & ~marks
    spaces &= (lexicon.in_word == SPACE).any()
    text = jnp.where(spaces, (lexicon.in_word == SPACE).argmax(), text)
    marks = marks | spaces

    first = marks & ~_shift_right(marks)
    run = jnp.where(marks, first.cumsum(-1), 0)
    same_run = run[:, :, None] == run[:, None]
    marks &= ~(same_run & (text == UNK)[:, None]).any(-1)
    first = marks & (first | ((same_run.sum(-1) > MAX_LENGTH) & _begin_words(text, lexicon)))
    continues = windows(marks & ~first, shift=1).at[..., -1].set(False)
    return text, first[..., None] & ~continues & ((~continues).cumsum(-1) == 1)


def pending_token(span: Span, matched: Int[Array, "*#batch"]) -> Int[Array, "*#batch"]:
    """Returns the span's next token after the `matched` ones, or PAD once all are written."""
    return jnp.where(jnp.arange(MAX_LENGTH) == matched[..., None], span, PAD).sum(-1)


def advance(
    span: Span, matched: Int[Array, "*#batch"], token: Int[Array, "*#batch"]
) -> Int[Array, "*#batch"]:
    """Returns how many tokens match after one more. A span that is broken off must begin again."""
    pending = pending_token(span, matched)
    updated = jnp.where(token == pending, matched + 1, token == span[..., 0])
    return jnp.where(pending == PAD, matched, updated)


def reminder(embedding: Array, progress: Array, matched: Array, pending: Array) -> Array:
    """Returns what is added to the decoder's input until the span is written.

    That is the span's embedding, plus the row of `progress` for the number of matched tokens.
    """
    vector = embedding + progress[jnp.minimum(matched, MAX_LENGTH - 1)]
    return jnp.where((pending != PAD)[..., None], vector, 0.0)


def matched_lengths(span: Int[Array, "batch longest"], reply: Text) -> Text:
    """Returns how many of the span's tokens are matched before each token of the reply."""

    def read(matched: Array, token: Array) -> tuple[Array, Array]:
        return advance(span, matched, token), matched

    return jax.lax.scan(read, jnp.zeros(len(span), int), reply.T)[1].T
