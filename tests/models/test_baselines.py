"""Each baseline's defining mechanism."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from focusjax.core.config import DecodeConfig
from focusjax.inference.decoding import Plan
from focusjax.models.base import example_keys, initial_params, previous_tokens
from focusjax.models.cvae.baselines import overlap_penalty
from focusjax.models.cvae.dcvae import WordNetwork, word_statistics
from focusjax.models.frg.baselines import focus_words
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Batch, Pairs, Ragged
from focusjax.tokens.vocabulary import END, UNK
from tests.helpers import (
    BATCH,
    FOCUSES,
    SIZES,
    SOURCES,
    assert_close,
    pad,
    random_params,
    score_all,
    search_all,
    step_by_step,
    terms_of,
    tiny_baseline,
)
from tests.models.tiny import tiny

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
ROWS = np.arange(3)


def scored(model, params=None, batch=BATCH):
    """Through `start` and `step`, which training does not use."""
    params = params or random_params(model)
    return map(np.asarray, score_all(model, params, *batch[:2], KEY, model.conditions(3)))


def gradients(model, term, params):
    return jax.device_get(jax.jit(jax.grad(lambda p: terms_of(model, p)[term].sum()))(params))


def distributions(model, params=None):
    keys = example_keys(KEY, BATCH.source, model.conditions(3))
    previous = previous_tokens(BATCH.target)
    params = params or random_params(model)
    return jax.device_get(step_by_step(model, params, BATCH.source, previous, keys))


@pytest.mark.parametrize(
    "model",
    [
        tiny_baseline("s2s"),
        tiny_baseline("mmi"),
        tiny_baseline("pgn"),
        tiny_baseline("pgn", copying=False, output_layer="tied"),
        tiny_baseline("tdlm"),
        tiny_baseline("tas2s", focus_words=3),
    ],
    ids=["s2s", "mmi", "pgn", "lstm_att", "tdlm", "tas2s"],
)
def test_the_search_sees_the_model_that_was_trained(model):
    replies, priors = scored(model)
    labelled = ROWS, FOCUSES if model.traits.focuses else 0
    assert_close(terms_of(model)["bound"], -(replies + priors)[labelled])
    assert_close(distributions(model)[1].sum(-1), 1.0)
    assert bool(model.traits.focuses) == (len(np.unique(replies[0])) > 1)


def test_pgn_copies_an_unknown_word_and_lstm_att_cannot():
    copying, plain = (distributions(tiny_baseline("pgn", copying=c))[1] for c in (True, False))
    assert (copying[0, 0, :, 20:22] > 1e-4).all()
    assert plain.shape[-1] == SIZES.vocabulary


def test_mpgs_focus_trains_the_encoder_and_never_reaches_the_decoder():
    model = tiny_baseline("pgn", ranker=True)
    relabelled = terms_of(model, batch=BATCH._replace(focus=np.int32([0, 1, 1])))
    assert_close(relabelled["generation"], terms_of(model)["generation"])
    grads = gradients(model, "rank", random_params(model))
    moved = {name for name in grads if any(x.any() for x in jax.tree.leaves(grads[name]))}
    assert moved == {"embed", "encoder", "ranker"}
    assert model.loss_weights(0)["rank"] and Plan.of(model, 3) == (1, 3)


def test_tdlms_focuses_differ_by_their_embedding_alone():
    model = tiny_baseline("tdlm")
    params, (replies, _) = random_params(model), scored(model)
    swapped, _ = scored(model, params | {"topics": params["topics"][::-1]})
    assert_close(swapped, replies[:, ::-1])


def test_tdlms_second_stage_starts_as_pgn_with_an_open_gate():
    first, second = tiny_baseline("tdlm", 0), tiny_baseline("tdlm")
    inherited = random_params(first)
    assert "fusion" not in inherited
    params = jax.jit(initial_params, static_argnums=0)(second, KEY) | inherited
    assert_close(terms_of(second, params)["generation"], terms_of(first, inherited)["generation"])
    grads = gradients(second, "generation", params)
    assert np.linalg.matrix_rank(grads["fusion"]["input"]["kernel"], 1e-5) == len({*FOCUSES})


def test_tas2s_finds_the_words_that_mark_a_focus():
    replies = [[8, 9, 10, END], [8, 9, END], [8, 11, 12], [8, 12, 12], [8, 13], [14] * 9]
    train = Pairs.of(Ragged.of(replies), Ragged.of(replies), [0, 0, 1, 1, 2, -1])
    words = focus_words(train, SIZES, 2)
    assert words[:2].tolist() == [[9, 10], [12, 11]] and words[2, 0] == 13


def test_tas2s_adds_a_second_term_for_its_focuss_words():
    model = tiny_baseline("tas2s", focus_words=2, copying=False)
    params = dict(random_params(model), counted_words=np.float32([[8, 9], [10, 11], [9, 19]]))
    other_words = distributions(model, params)[1][0, :2, 0, 12:19]
    assert not np.allclose(*other_words, rtol=1e-3)  # The attention over its words moves them too.
    for name in ("word_features", "favour"):
        params[name] = jax.tree.map(np.zeros_like, params[name])
    found = distributions(model, params)[1][..., 8:]
    plain = distributions(tiny_baseline("pgn", copying=False), params)[1][..., 8:]
    ratios = found / plain / (found / plain)[..., 4:5]
    expected = np.ones((3, 12))
    expected[ROWS[:, None], [[0, 1], [2, 3], [1, 11]]] += np.exp(-2)
    assert_close(ratios, np.broadcast_to(expected[:, None], ratios.shape))


def test_mmi_reranks_its_beams_by_the_backward_model():
    mmi, s2s = tiny_baseline("mmi", candidates=6, backward_weight=0.8), tiny_baseline("s2s")
    params, source = random_params(mmi), [14, 15, 9, 16]
    settings = pad([source]), KEY, DecodeConfig(), Rules(1, 4, length_penalty=1.0)
    beams, forward = (x[0, 0] for x in search_all(s2s, params, *settings, (1, 6)).hypotheses)
    swapped = Batch(beams, pad([[*source, END]] * 6), None)
    backward, _ = scored(s2s, params["backward"], swapped)
    expected = 0.2 * forward + 0.8 * backward[:, 0] / 5
    order = np.argsort(-expected)[:3]
    assert order.tolist() != [0, 1, 2]
    found = search_all(mmi, params, *settings, (1, 3)).hypotheses
    assert_close((found.tokens[0, 0], found.scores[0, 0]), (beams[order], expected[order]))


def test_marms_likelihood_is_a_mixture_over_whole_replies():
    model = tiny("marm")
    replies, priors = scored(model)
    assert len(np.unique(replies[0])) == len(np.unique(priors[0])) == 5
    assert_close(np.exp(priors).sum(-1), 1.0)
    assert_close(terms_of(model)["bound"], -logsumexp(replies + priors, axis=-1))
    assert [Plan.of(model, top) for top in (3, 6)] == [(5, 1), (5, 2)]


def test_marms_equal_mechanisms_fit_a_reply_equally_under_dropout():
    model = tiny("marm", dropout=0.5)
    params = random_params(model) | {"mechanisms": np.ones((5, 6), "float32")}

    def nll(marm):
        post = marm.encode(BATCH.source)
        return marm.decode(post, marm.make_conditions(post)[0], BATCH.target).nll

    apply = jax.jit(partial(model.apply, method=nll))
    noisy = np.asarray(apply({"params": params}, rngs={"dropout": KEY}))
    assert_close(noisy, noisy[:, :1].repeat(5, axis=1))
    assert (noisy != apply({"params": params})).all()


def test_cmhams_penalty_is_0_only_if_each_head_has_a_word_of_its_own():
    apart, same, flat = np.eye(2, 4), np.eye(4)[[0, 0]], np.full((2, 4), 0.25)
    attention = np.stack([apart, same, flat])[:, :, None].repeat(3, axis=2)
    attention[:, :, 2] = 0.25  # at a step of padding
    found = overlap_penalty(attention, np.array([[True, True, False]] * 3))
    assert_close(found, np.array([0, 2, 2 * 0.75**2 + 2 * 0.25**2]))


def test_cmham_mixes_its_heads_in_training_and_writes_with_one():
    model = tiny("cmham")
    certain = {"kernel": np.zeros((6, 5), "float32"), "bias": np.float32([0, 0, 50, 0, 0])}
    params = random_params(model) | {"head_weights": certain}
    replies, _ = scored(model, params)
    assert len(np.unique(replies[0])) == 5
    assert_close(terms_of(model, params)["bound"], -replies[:, 2])
    attention = distributions(model, params)[2]
    assert_close(terms_of(model, params)["penalty"], overlap_penalty(attention, BATCH.target != 0))


def test_the_plain_cvaes_latent_reaches_the_decoder_without_a_focus():
    model = tiny("focus_cvae", variant="plain")
    params = random_params(model)
    assert "focus_scores" not in params and "history" not in params["attention"]
    assert not model.loss_weights(5)["focus"] and model.loss_weights(5)["bag_of_words"]
    assert len(np.unique(next(scored(model))[0])) == 3
    silenced = params | {"latent_state": jax.tree.map(np.zeros_like, params["latent_state"])}
    assert len(np.unique(next(scored(model, silenced))[0])) == 1


def test_dcvae_clusters_words_that_go_together():
    texts = [[8, 9, 10, 11, 12, 13]] * 5 + [[14, 15, 16, 17, 18, 19]] * 2
    found = word_statistics(Pairs.of(Ragged.of(texts), Ragged.of(texts), [-1] * 7), SIZES, 3)
    assert len(set(found["cluster"][8:14])) == len(set(found["cluster"][14:])) == 1
    assert found["cluster"][8] != found["cluster"][14]
    assert_close(found["idf"][[8, 14]], 1 + np.log([8 / 6, 8 / 3]))


def test_dcvaes_word_is_drawn_by_cluster_and_then_within_it():
    members = np.array([[1, 0, 0, 0, 0], [0, 1, 1, 1, 0], [0] * 5], bool)
    params = WordNetwork(2).init(KEY, np.ones((1, 2)), members)
    found = WordNetwork(2).apply(jax.tree.map(np.zeros_like, params), np.ones((1, 2)), members)
    assert_close(np.exp(found[0]), np.array([1 / 2, 1 / 6, 1 / 6, 1 / 6, 0]))


def test_dcvae_first_takes_the_keyword_as_its_latent_and_then_its_own_draws():
    first, second = tiny("dcvae", stage=0, clusters=3), tiny("dcvae", clusters=3)
    params = random_params(first) | {"counted_idf": np.arange(20, dtype="float32")}
    replies = pad([[9, 15, 12, END], [9, 15, 9, END], [UNK, END]])
    assert first.apply({"params": params}, replies, method="keyword").tolist() == [15, 9, UNK]
    assert set(first.loss_weights(5)) == {"sequence", "keyword", "bag_of_words"}

    # A prior that is sure of one word, and a posterior that agrees: no KL, and that word's reply.
    sure = jax.tree.map(np.zeros_like, params["prior"])
    sure["word"]["bias"][15] = sure["cluster"]["bias"][int(params["counted_cluster"][15])] = 50
    agreeing = sure | {"hidden": params["recognition"]["hidden"]}
    params |= {"prior": sure, "recognition": agreeing}
    batch = Batch(pad(SOURCES), replies[[0, 0, 0]], BATCH.focus)
    written, _ = scored(second, params, batch)
    assert_close(terms_of(second, params, batch)["kl"], 0.0)
    for model in (first, second):
        assert_close(terms_of(model, params, batch)["bound"], -written[:, 0])


@pytest.mark.parametrize(
    ("free_bits", "expected"), [(0, {"prior", "recognition"}), (99, {"prior"})]
)
def test_dcvaes_free_bits_spare_the_posterior_and_not_the_prior(free_bits, expected):
    model = tiny("dcvae", clusters=3, free_bits=free_bits)
    grads = gradients(model, "kl_penalty", random_params(model))
    moved = {name for name in grads if any(x.any() for x in jax.tree.leaves(grads[name]))}
    assert moved & {"prior", "recognition"} == expected
