import jax
import numpy as np
import pytest

from focusjax.models.base import initial_params, previous_tokens
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.model import FRG
from focusjax.models.frg.pointer_generator import hide_words
from focusjax.tokens.vocabulary import UNK
from focusjax.training.programs import inherit
from tests.helpers import (
    BATCH,
    FOCUSES,
    SIZES,
    SOURCES,
    TARGETS,
    assert_close,
    random_params,
    score_all,
    step_by_step,
    terms_of,
    tiny_frg,
)
from tests.reference import frg as paper

VARIANTS = {
    "paper": {},
    "stage 1": {"focal": False},
    "literal mask, shared output": {"speaker_mask": "multiply", "output_layer": "shared"},
    "w/o SL, tied output": {"speaker_level": False, "output_layer": "tied"},
    "w/o BL": {"block_level": False},
    "w/o ML": {"speaker_level": False, "block_level": False},
}


def reference(model, row, focus):
    literal = model.config.speaker_mask == "multiply"
    weights = random_params(model)
    return paper.forward(weights, SOURCES[row], TARGETS[row], focus, SIZES.first_piece, literal)


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_losses_equal_the_papers_equations(settings):
    model = tiny_frg(**settings)
    terms = terms_of(model)
    for row, focus in enumerate(FOCUSES):
        expected = reference(model, row, focus if model.focal else 0)
        assert_close(terms["generation"][row], expected["generation"])
        bound = expected["generation"] * len(TARGETS[row]) + expected.get("rank", 0)
        assert_close(terms["bound"][row], bound)
        if model.focal:
            assert_close(terms["rank"][row], expected["rank"])
            assert terms["focus_accuracy"][row] == (expected["ranking"].argmax() == focus)


@pytest.mark.parametrize("output_layer", ["focal", "shared", "tied"])
def test_each_decoding_step_equals_the_papers_equations(output_layer):
    model = tiny_frg(output_layer=output_layer)
    keys = jax.random.split(jax.random.key(0), (3, 1))
    ranking, distributions, attention = jax.device_get(
        step_by_step(model, random_params(model), BATCH.source, previous_tokens(BATCH.target), keys)
    )
    assert_close(distributions.sum(-1), 1.0)
    assert not distributions[1:, :, :, SIZES.vocabulary :].any()  # only row 0 has unknown words
    for row, focus in np.ndindex(3, 3):
        expected, steps, length = reference(model, row, focus), len(TARGETS[row]), len(SOURCES[row])
        width = SIZES.vocabulary + length
        assert_close(ranking[row], expected["ranking"])
        assert_close(distributions[row, focus, :steps, :width], np.array(expected["distributions"]))
        assert_close(attention[row, focus, :steps, :length], np.array(expected["attention"]))


def test_training_and_decoding_give_a_reply_the_same_probability():
    model = tiny_frg()
    replies, priors = score_all(
        model, random_params(model), BATCH.source, BATCH.target, jax.random.key(0), 1
    )
    assert_close(-(replies + priors)[np.arange(3), BATCH.focus], terms_of(model)["bound"])


def test_each_switch_changes_the_output_with_the_same_weights():
    params = random_params(tiny_frg())
    losses = [terms_of(tiny_frg(), params), terms_of(tiny_frg(speaker_mask="multiply"), params)]
    level = {"speaker_level": range(8, 11), "block_level": range(11, 14)}
    for switches in (["speaker_level"], ["block_level"], list(level)):
        unused = [row for switch in switches for row in level[switch]]
        narrowed = jax.tree.map(lambda x: x, params)
        for direction in narrowed["encoder"]["conversation_lstm"].values():
            direction["input"]["kernel"] = np.delete(direction["input"]["kernel"], unused, axis=0)
        losses.append(terms_of(tiny_frg(**dict.fromkeys(switches, False)), narrowed))
    assert len({float(terms["generation"][0]) for terms in losses}) == 5


def test_only_the_labelled_decoders_learn():
    """This is Eq. 12."""
    model = tiny_frg()
    gradient = jax.jit(jax.grad(lambda *inputs: terms_of(model, *inputs)["bound"].sum()))
    for focuses in ([2, 0, 2], [1, 1, 1]):
        grads = gradient(random_params(model), BATCH._replace(focus=np.int32(focuses)))
        for leaf in jax.device_get(jax.tree.leaves([grads["decoders"], grads["outputs"]])):
            assert [bool(row.any()) for row in leaf] == [focus in focuses for focus in range(3)]


def test_the_rankers_weight_grows_with_the_number_of_focuses():
    """This is Eq. 13."""
    assert tiny_frg().loss_weights(0) == {"generation": 1.0, "rank": pytest.approx(0.3)}
    assert tiny_frg(focal=False).loss_weights(0) == {"generation": 1.0}


def test_stage_two_starts_with_stage_ones_decoder_in_every_focus():
    first, second = tiny_frg(focal=False), tiny_frg()
    params = inherit(random_params(second), random_params(first))
    assert_close(terms_of(second, params)["generation"], terms_of(first)["generation"])


def test_without_the_ranker_there_is_one_stage():
    assert [stage.labelled_only for stage in FRG.stages(FRGConfig(), SIZES)] == [False, True]
    assert [stage.model.focal for stage in FRG.stages(FRGConfig(ranker=False), SIZES)] == [False]


def test_the_papers_two_initialisers():
    model = FRG(FRGConfig(), SIZES, focal=False)
    params = jax.jit(initial_params, static_argnums=0)(model, jax.random.key(0))
    lstm = np.asarray(params["decoders"]["lstm"]["kernel"])
    assert_close((lstm.min(), lstm.max()), (-0.02, 0.02), 1e-4)
    other = np.asarray(params["decoders"]["attention"]["key"]["kernel"])
    assert_close((other.std(), abs(other).max()), (0.088, 0.2), 2e-3)  # 0.1, cut at two deviations


def test_a_hidden_word_is_hidden_everywhere_and_can_still_be_copied():
    hidden = hide_words(BATCH, 0.5, SIZES, jax.random.key(1))
    before, after = np.hstack(BATCH[:2]), np.hstack(hidden[:2])
    changed = before != after
    assert 0 < changed.sum() < (before >= SIZES.first_piece).sum()
    assert (SIZES.known(after)[changed] == UNK).all()
    assert ((before[:, :, None] == before[:, None]) == (after[:, :, None] == after[:, None])).all()
    assert all(set(before[row, changed[row]]) <= set(SOURCES[row]) for row in range(3))
