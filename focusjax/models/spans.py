"""The words and short phrases of a text that a reply could take up, found among its tokens.

Spans are laid out as [start, longest], where the second axis counts lengths from one token. Laid
out flat, they end with the empty span, which stands for taking up nothing.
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

LONGEST = 6  # tokens
LETTERS, HAN, SPACE = 1, 2, 3  # what a part of a word can be

Text = Int[Array, "batch length"]
Spans = Bool[Array, "batch length longest"]
Span = Int[Array, "*#batch longest"]  # its tokens, padded

_HAN = regex.compile(r"\p{Han}")
_IN_A_WORD = regex.compile(r"[\p{L}\p{M}\p{N}'’]*")
# Of IDF. A character is commoner than the words that hold it, and few are words on their own.
_HAN_SLACK = 1.5
_REPLIES_COUNTED = 500_000


class Lexicon(NamedTuple):
    """What is known of each token."""

    idf: Float[Array, " vocab"]  # among replies
    begins_word: Float[Array, " vocab"]
    in_word: Float[Array, " vocab"]  # as which of the three; 0 for punctuation
    content: Float[Array, " vocab"]  # 0 if it is common. A span's must add up to 1


def describe(spelling: str | None, idf: float, least_idf: float) -> tuple[float, ...]:
    """A token's entries in the lexicon, from its text with any space. A control has no text."""
    text = (spelling or "").lstrip()
    if spelling is None or not _IN_A_WORD.fullmatch(text):
        return idf, 1, 0, 0
    han, content = len(_HAN.findall(text)), float(idf > least_idf and text.strip("'’") != "")
    if han == 1:
        content = 0.5 * (idf > least_idf - _HAN_SLACK) + 0.5 * (idf > least_idf + _HAN_SLACK)
    return idf, text != spelling or han > 0, HAN if han else LETTERS if text else SPACE, content


def count_lexicon(replies: Ragged, codec: Codec, sizes: Sizes, least_idf: float) -> Params:
    bounds = replies.bounds[: _REPLIES_COUNTED + 1]
    holding = occurrences(Ragged(replies.tokens[: bounds[-1]], bounds), sizes).sum(0)
    least_idf = min(least_idf, np.log(len(bounds)) / 2)  # in a small corpus, none is rare
    spellings = [*[None] * sizes.first_piece, *map(codec.spell, codec.vocabulary.pieces)]
    idfs = np.log(len(bounds) / (1 + holding)).tolist()
    rows = [describe(*own, least_idf) for own in zip(spellings, idfs, strict=True)]
    return dict(zip(Lexicon._fields, np.array(rows, float).T, strict=True))


def lexicon_of(model: Model) -> Lexicon:
    """For a model's `setup`. Its `counted` fills it in, with `count_lexicon`."""
    ones = jnp.ones(model.sizes.vocabulary)
    return Lexicon(*(count(model, name, ones) for name in Lexicon._fields))


def windows(
    values: Shaped[Array, "batch length *rest"], shift: int = 0
) -> Shaped[Array, "batch length longest *rest"]:
    """The value at each span's last token, or `shift` after it. Past the end it is zero."""
    padded = jnp.pad(values, [(0, 0), (0, LONGEST + shift)] + [(0, 0)] * (values.ndim - 2))
    return jnp.stack([padded[:, n + shift :][:, : values.shape[1]] for n in range(LONGEST)], axis=2)


def flat(
    values: Shaped[Array, "batch length longest"], empty: Shaped[Array, " batch"]
) -> Shaped[Array, "batch span"]:
    return jnp.concatenate([jax.lax.collapse(values, 1), empty[:, None]], axis=-1)


def tokens_of(text: Text) -> Int[Array, "batch span longest"]:
    own = jnp.where(np.tri(LONGEST, dtype=bool), windows(text)[:, :, None], PAD)
    return jnp.pad(jax.lax.collapse(own, 1, 3), ((0, 0), (0, 1), (0, 0)))


def places(length: int) -> Bool[np.ndarray, "span length"]:
    """The positions that each span covers."""
    offsets = np.arange(length) - np.arange(length)[:, None, None]
    covered = (offsets >= 0) & (offsets <= np.arange(LONGEST)[:, None])
    return np.pad(covered.reshape(-1, length), ((0, 1), (0, 0)))


def _before(values: Shaped[Array, "batch length"]) -> Shaped[Array, "batch length"]:
    return jnp.pad(values, ((0, 0), (1, 0)))[:, :-1]


def _begin_words(text: Text, lexicon: Lexicon) -> Bool[Array, "batch length"]:
    return (lexicon.begins_word[text] > 0) | _before(lexicon.in_word[text] == HAN)


def _end_words(text: Text, lexicon: Lexicon) -> Spans:
    return ~windows(~_begin_words(text, lexicon), shift=1)


def telling(text: Text, lexicon: Lexicon) -> Spans:
    """Whole words with no punctuation between them, of which the first and last are not common."""
    begins, content = _begin_words(text, lexicon), lexicon.content[text]
    word = begins.cumsum(-1)
    is_rare = ((word[:, :, None] == word[:, None]) & (content[:, None] > 0)).any(-1)
    edges = (begins & is_rare)[..., None] & windows(is_rare) & _end_words(text, lexicon)
    unbroken = windows(lexicon.in_word[text]).cumprod(-1) > 0
    return edges & unbroken & (windows(content).cumsum(-1) >= 1)


def repeated(post: Text, reply: Int[Array, "batch target"], lexicon: Lexicon) -> Spans:
    """The post's telling spans that the reply holds too, less those that overlap a longer one."""
    equal = (windows(post)[:, :, None] == windows(reply)[:, None]).cumprod(-1) > 0
    found = (equal & _end_words(reply, lexicon)[:, None]).any(2) & telling(post, lexicon)
    lengths = jnp.arange(1, LONGEST + 1)
    longest = (jax.lax.collapse(found * lengths, 1)[..., None] * places(post.shape[1])[:-1]).max(1)
    return found & (longest[..., None] == lengths) & (windows(longest) == lengths)


def draw(
    text: Text, weights: Shaped[Array, "batch span"], luck: Float[Array, " batch"]
) -> Int[Array, "batch longest"]:
    """By one uniform number, so that the draw does not depend on the padding."""
    reached = weights.cumsum(-1)
    place = (reached >= reached[:, -1:] * (1 - luck[:, None])).argmax(-1)
    return tokens_of(text)[jnp.arange(len(text)), place]


def own_word(
    reply: Text, lexicon: Lexicon, luck: Float[Array, " batch"]
) -> Int[Array, "batch longest"]:
    """Few replies repeat their input. The rest can still teach how to use a given word."""
    words = windows(lexicon.begins_word[reply]).cumsum(-1)
    weights = telling(reply, lexicon) * jnp.exp(-2 * words)  # seldom a phrase
    return draw(reply, flat(weights, 1.0 * ~weights.any((1, 2))), luck)


def marked(text: Text, marks: Bool[Array, "batch length"], lexicon: Lexicon) -> tuple[Text, Spans]:
    """Each run of marks, or its words if it is too long for a span. None holds an unknown token.

    The text comes back with a space in place of any punctuation that a run follows without one.
    """
    unspaced = jnp.pad(marks & ~_begin_words(text, lexicon), ((0, 0), (0, 1)))[:, 1:]
    spaces = unspaced & jnp.isin(lexicon.in_word[text], jnp.array([0, SPACE])) & ~marks
    spaces &= (lexicon.in_word == SPACE).any()
    text, marks = jnp.where(spaces, (lexicon.in_word == SPACE).argmax(), text), marks | spaces

    first = marks & ~_before(marks)
    run = first.cumsum(-1) * marks
    together = run[:, :, None] == run[:, None]
    marks &= ~(together & (text == UNK)[:, None]).any(-1)
    first = marks & (first | ((together.sum(-1) > LONGEST) & _begin_words(text, lexicon)))
    going_on = windows(marks & ~first, shift=1).at[..., -1].set(False)
    return text, first[..., None] & ~going_on & ((~going_on).cumsum(-1) == 1)


def due(span: Span, said: Int[Array, "*#batch"]) -> Int[Array, "*#batch"]:
    """The span's next token, when the reply ends in `said` of them. PAD once all are said."""
    return jnp.where(jnp.arange(LONGEST) == said[..., None], span, PAD).sum(-1)


def advance(
    span: Span, said: Int[Array, "*#batch"], token: Int[Array, "*#batch"]
) -> Int[Array, "*#batch"]:
    """A span that is broken off must be begun again."""
    wanted = due(span, said)
    return jnp.where(
        wanted == PAD, said, jnp.where(token == wanted, said + 1, token == span[..., 0])
    )


def progress(span: Int[Array, "batch longest"], reply: Text) -> Text:
    """How much of the span is said before each token of the reply."""

    def read(said: Array, token: Array) -> tuple[Array, Array]:
        return advance(span, said, token), said

    return jax.lax.scan(read, jnp.zeros(len(span), int), reply.T)[1].T
