import random

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import focusjax
from focusjax.inference.decoding import encode
from focusjax.inference.explanations import Word, Wording
from focusjax.layers.latent import Gaussian
from focusjax.models import spans
from focusjax.models.base import Given
from focusjax.search.variety import varied_scores
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, UNK
from tests.helpers import assert_close, pad, random_params, score_all, terms_of
from tests.models.tiny import tiny

# Each piece with its IDF. From 4.5 on it is rare; a Han character is half a word from 3 to 6.
PIECES = {
    **{" a": 1, " of": 2, " my": 3, "s": 2, "ing": 3, ".": 0, "'": 2, " cup": 6, " tea": 6},
    **{" pass": 7, "port": 7, "的": 1, "天": 3.5, "气": 4, "猫": 7, "。": 0},
}
PIECES |= {" ": 2, "X": 7, '"': 3}
NAMES = [None, None, *PIECES]  # after padding and the unknown token
LEXICON = spans.Lexicon(
    *jax.numpy.array([spans.describe(name, PIECES.get(name, 0), 4.5) for name in NAMES], float).T
)
KEY = jax.random.key(0)


def ids(text):
    return jax.numpy.array(
        pad([[UNK if piece == "?" else NAMES.index(piece) for piece in text.split("|")]], 12)
    )


def written(text, found):
    tokens = np.asarray(jax.jit(spans.tokens_of)(text))[0, :-1][np.ravel(found)]
    return ["".join(NAMES[n] for n in each if n).strip() for each in tokens]


@pytest.mark.parametrize(
    ("post", "expected"),
    [
        (" a| cup| of| tea|.| my| tea", ["cup", "cup of tea", "tea", "tea"]),
        (" my| pass|port|s| of", ["passports"]),
        ("的|X|port|的|猫|s", ["Xport", "Xport的猫", "猫"]),
        (" a|s| my|'|s", []),
        ("天|气|的|猫|。|天", ["天气", "天气的猫", "气的猫", "猫"]),
    ],
)
def test_a_span_is_whole_words_whose_first_and_last_are_rare(post, expected):
    assert written(ids(post), jax.jit(spans.informative)(ids(post), LEXICON)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" cup| of| tea", ["cup of tea"]),
        (" tea|.| cup", ["cup", "tea"]),
        (" pass|ing| cup|s| of| a", []),
        (" pass|port|.", ["passport"]),
        ("天|气|。", ["天气"]),
    ],
)
def test_a_reply_takes_up_the_longest_spans_that_it_repeats_whole(reply, expected):
    post = ids(" a| cup| of| tea|.| pass|port|。|天|气")
    assert written(post, jax.jit(spans.repeated)(post, ids(reply), LEXICON)) == expected


@pytest.mark.parametrize(
    ("post", "marks", "expected"),
    [
        (" a| cup| of| tea| my", "01101", [" cup of", " my"]),
        (" a| |X|port| my", "00110", [" Xport"]),
        (' a|"|X|"|的|X', "001001", [" X", "X"]),
        (" pass|port|ing|s| cup|ing|s", "1111111", [" passportings", " cupings"]),
        (" cup|?|s| a| tea", "11101", [" tea"]),
    ],
)
def test_marked_words_are_spans_that_can_stand_in_a_sentence(post, marks, expected):
    text, found = jax.jit(spans.marked)(
        ids(post), jax.numpy.array(pad([list(map(int, marks))], 12)) > 0, LEXICON
    )
    tokens = np.asarray(jax.jit(spans.tokens_of)(text))[0, :-1][np.ravel(found)]
    assert ["".join(NAMES[n] for n in each if n) for each in tokens] == expected


@given(st.lists(st.integers(1, 3), min_size=8, max_size=8), st.integers(0, 3))
def test_a_span_is_pending_until_the_reply_has_held_it(reply, length):
    span = jax.numpy.array(pad([[1, 2, 3][:length]], spans.MAX_LENGTH))
    pending = spans.pending_token(
        span[:, None], jax.jit(spans.matched_lengths)(span, jax.numpy.array([reply]))
    )[0]
    text, wanted = "".join(map(str, reply)), "123"[:length]
    assert [bool(each) for each in pending] == [wanted not in text[:at] for at in range(8)]


def test_a_reply_loses_by_its_likeness_to_the_better_ones():
    replies = pad([[8, 9, 10, END], [8, 9, 10, END], [8, 9, 11, END], [12, 13, END], [14, END]])
    worth, focuses = np.float32([-1, -1.1, -1.2, -1.3, -1.6]), np.array([[8], [9], [11], [8], [0]])
    (scores,) = varied_scores(*(jax.numpy.array(each)[None] for each in (worth, replies, focuses)))
    assert_close(scores, worth - [0, 100.4, 0.2, 0.3, 0])


# In the tiny model, the words from 14 on are rare.
MODEL = tiny("word_cvae", draws=6)
POSTS = pad([[8, 14, 15, 9, 16], [8, 9], [17, 8, 17]])


def test_the_search_sees_the_model_that_was_trained(monkeypatch):
    monkeypatch.setattr(Gaussian, "sample", lambda _, keys: np.full((*keys.shape, 4), 0.3))
    model = tiny("word_cvae", draws=12, latent_scale=1.0)  # so that it is traced anew
    batch = Batch(POSTS, pad([[10, 14, 15, 11, END], [14, END], [8, 9, END]]), np.zeros(3, int))
    terms, params = terms_of(model, batch=batch), random_params(model)
    assert terms["takes_up"].tolist() == [1, 0, 0]

    replies, priors = map(np.asarray, score_all(model, params, *batch[:2], KEY, 12))
    nll = terms["bound"] - terms["choice"] - terms["kl_by_unit"].sum(-1)
    for row in (1, 2):
        each = [not drawn for drawn in chosen(model, POSTS, 12)[row]]
        assert_close(replies[row, each], -nll[row], 1e-4)
        assert_close(logsumexp(priors[row, each]), -terms["choice"][row], 1e-4)

    marked = np.float32(np.isin(POSTS, [14, 15]))
    steered = score_all(model, params, *batch[:2], KEY, 6, marked)[0]
    assert_close(steered[0], -nll[0], 1e-4)


def chosen(model, source, count, emphasis=0.0):
    params, keys = random_params(model), jax.random.split(KEY, (len(source), count))
    given = Given(source, encode(model, {"params": params}, source)[0].encoding, 0, keys, emphasis)
    drawn = jax.jit(lambda *inputs: model.apply(*inputs, method="choose_spans"))(
        {"params": params}, given
    )
    return [[[n for n in span if n] for span in each] for each in drawn.span.tolist()]


def test_each_word_is_tried_before_any_is_tried_again_and_marked_ones_alone():
    first, bare, twice = chosen(MODEL, POSTS, 6)
    assert bare == [[]] * 6 and first[5] == twice[5] == []
    tried = [word for span in first for word in span if word >= 14]
    assert sorted(tried[:3]) == [14, 15, 16] and len(tried) > 3
    steered = chosen(MODEL, POSTS, 6, np.float32(POSTS == 9)[:, None])
    assert steered == [[[9]] * 6, [[9]] * 6, twice]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 0.25, 0.25, 0.25, 0.25, 0, 0, 0, 0], ("credit card北京",)),
        ([0.3, 0.05, 0.05, 0.05, 0.05, 0.05, 0.4, 0.02, 0.03], ("b", "my")),
        ([0.12, 0.11, 0.11, 0.11, 0.11, 0.11, 0.11, 0.11, 0.11], ()),
        ([0] * 9, ()),
    ],
)
def test_a_focus_is_named_by_its_heaviest_words_unless_it_is_flat(weights, expected):
    tokens = [" my", " cre", "dit", " card", "北京", " a", " b", " c", "."]
    assert Wording([Word(text, False) for text in tokens]).heaviest(np.array(weights)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("language", ["English", "Chinese"])
def test_it_learns_to_ask_about_each_word_and_about_a_marked_one(language, tmp_path, cli):
    rng = random.Random(0)
    if language == "English":
        things = [
            a + b
            for a in ("ba", "ko", "mi", "su", "te", "ru")
            for b in ("len", "dor", "pix", "mat")
        ]
        post, reply = "I saw a {}, a {} and a {}.", "Which {}?"
    else:
        things = [chr(0x6728 + 2 * n) + chr(0x6729 + 2 * n) for n in range(24)]
        post, reply = "我有{}，有{}，还有{}。", "哪个{}？"
    lists = [rng.sample(things, 3) for _ in range(200)]
    posts = [
        {"post": post.format(*each), "responses": list(map(reply.format, each))} for each in lists
    ]
    settings = {"model.least_idf": 1.5, "data.vocab_size": 60, "train.max_steps": 300}
    run = focusjax.train("cvae_focused_tiny", posts, tmp_path / "run", settings)

    model, new = focusjax.load(run), things[:15:5]  # which share no token
    # Not the first three: the ranking needs replies that take up no word, and these all do.
    found = {(each.focus_words, each.text) for each in model.suggest(post.format(*new), top=6)}
    assert found >= {((word,), reply.format(word)) for word in new}
    steered = model.suggest(post.format(*new), dwell_on=new[1])
    assert steered[0].text == reply.format(new[1]) and {c.focus_words for c in steered} == {
        (new[1],)
    }
    assert focusjax.evaluate(run, floors=False)["focus_word_held"] > 75  # some take up none
