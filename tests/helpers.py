"""Tiny models with random weights, one shared batch, and ways to run the command line."""

import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import focusjax
from focusjax.inference.decoding import Plan, encode, score_replies, search
from focusjax.models.base import COUNTED, Given, Sizes, initial_params
from focusjax.models.cvae.model import FocusCVAE, FocusCVAEConfig
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.model import FRG
from focusjax.models.joint import Joint, JointConfig
from focusjax.models.registry import MODELS
from focusjax.search.constraints import Steering
from focusjax.search.rules import add_beams
from focusjax.tokens.batches import Batch, Pairs, Ragged
from focusjax.tokens.vocabulary import BLOCK, END, UNK
from focusjax.training.finishing.calibration import fit_confidence

ROOT = Path(__file__).parent.parent
FROM_NOTHING = [name for name in MODELS if name != "frg_lm"]
_QUICK = {"model.dropout": 0.2, "train.validate_every": 2, "train.log_every": 2}
QUICK_FRG = _QUICK | {"train.max_steps": 5}
QUICK_CVAE = _QUICK | {"train.max_steps": 10, "model.annealing_steps": 6}

CLINIC = [
    {"speaker": "<i>病人", "text": "我胃疼三天了。"},
    {"speaker": "医生", "text": "做过胃镜吗？", "focus": "检查"},
    {"speaker": "<i>病人", "text": "还没有做过。"},
    {"speaker": "医生", "text": "先吃药<i>$x$", "focus": "<i>用药"},
]

# Ids 6 and 7 are speakers, 8 to 19 are words, and 20 on are an example's own unknown words.
SIZES = Sizes(vocabulary=20, first_piece=8, focuses=3, max_turns=5)
A, B = 6, 7
SOURCES = [
    [8, 9, A, BLOCK, 10, B, 20, 8, A, BLOCK, 11, B, 21, 12, A, BLOCK],
    [13, A, BLOCK],
    [14, 15, B, 14, A, 16, A, BLOCK],
]
TARGETS = [[8, 21, 19, END], [UNK, END], [14, 17, 18, 9, 16]]
FOCUSES = [2, 0, 2]


def pad(rows, width=None):
    width = width or max(map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)


BATCH = Batch(pad(SOURCES), pad(TARGETS), np.array(FOCUSES, np.int32))
PAIRS = Pairs.of(Ragged.of(SOURCES), Ragged.of(TARGETS), FOCUSES)
CODEC = SimpleNamespace(spell=" {}".format, vocabulary=SimpleNamespace(pieces="abcdefghijkl"))


def tiny_frg(focal=True, **settings):
    sizes = {
        "embedding_size": 5,
        "encoder_size": 4,
        "level_size": 3,
        "decoder_size": 6,
        "attention_size": 7,
    }
    return FRG(FRGConfig(**{**sizes, "dropout": 0.0, **settings}), SIZES, focal)


def tiny_joint(**settings):
    frg = tiny_frg().config.model_dump(exclude={"name"})
    return Joint(JointConfig(**{**frg, "latent_size": 2, **settings}), SIZES, focal=True)


def tiny_cvae(**settings):
    sizes = {"hidden_size": 6, "latent_size": 4, "attention_size": 5, "annealing_steps": 10}
    return FocusCVAE(FocusCVAEConfig(**{**sizes, "dropout": 0.0, **settings}), SIZES)


def tiny_baseline(name, stage=-1, **settings):
    """With the sizes of the tiny model that it is compared with."""
    section = MODELS[name].config_class
    sizes = (tiny_frg() if section.marks_turns else tiny_cvae()).config.model_dump(
        include=set(section.model_fields) - {"name", "ranker"}
    )
    return MODELS[name].stages(section(**sizes | settings), SIZES)[stage].model


@cache
def random_params(model):
    """Large enough that every weight, biases included, moves the result."""
    shapes = jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype("float32"), shapes)
    counted = {COUNTED + name: np.float32(x) for name, x in model.counted(PAIRS, CODEC).items()}
    if "counted_content" in counted:  # the words from 14 on are rare
        counted["counted_content"] = np.float32(np.arange(SIZES.vocabulary) >= 14)
    return params | counted


@partial(jax.jit, static_argnums=0)
def _terms(model, params, batch):
    return model.apply({"params": params}, batch, rngs={"latent": jax.random.key(0)}, method="loss")


def terms_of(model, params=None, batch=BATCH):
    terms = _terms(model, params or random_params(model), batch)
    return terms.per_example | terms.per_token


def assert_close(actual, expected, tolerance=2e-5):
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance), actual, expected
    )


def train_whole(*arguments):
    """It fits the confidence, even while a test skips that."""
    with mock.patch("focusjax.training.launch.fit_confidence", fit_confidence):
        return focusjax.train(*arguments)


def write_jsonl(path, records):
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def over_focuses(work, model, params, source):
    """`work(encoded, focus)` for every focus, joined on the axis of conditions; and the ranking."""
    encoded, log_ranks = encode(model, {"params": params}, source)
    parts = [work(encoded, focus) for focus in range(log_ranks.shape[1])]
    joined = jax.tree.map(lambda *own: jnp.concatenate(own, axis=1), *parts)
    each = jax.tree.leaves(parts[0])[0].shape[1]
    return joined, jnp.repeat(log_ranks, each, axis=1)


def search_all(model, params, source, key, config, rules, plan, constraints=()):
    def find(encoded, focus):
        inputs = model, {"params": params}, encoded, focus, key
        return search(*inputs, config, rules, Plan(*plan), constraints)

    return over_focuses(find, model, params, source)[0]


def steering(source, bonus):
    return () if bonus is None else (Steering(source[:, None, None], bonus[:, None, None]),)


def score_all(model, params, source, target, key, conditions, emphasis=None):
    """Each reply's log-probability under each condition of each focus, and the conditions' own."""

    def score(encoded, focus):
        inputs = model, {"params": params}, encoded, focus, key
        return score_replies(*inputs, target, conditions, steering(source, emphasis))

    (replies, priors), ranks = over_focuses(score, model, params, source)
    return replies, priors + ranks


@partial(jax.jit, static_argnums=0)
def step_by_step(model, params, source, previous, keys):
    """The priors, and each step's distribution and attention as [batch, condition, step, ...]."""
    apply = partial(model.apply, {"params": params})

    def walk(encoded, focus):
        start = apply(Given(source, encoded.encoding, jnp.asarray(focus), keys), method="start")

        def advance(state, tokens):
            tokens = jnp.broadcast_to(tokens[:, None, None], (*keys.shape, 1))
            step = apply(start.memory, state, tokens, 0.0, method="step")
            return step.state, (jnp.exp(step.next_token.dense()), step.attention)

        _, steps = jax.lax.scan(advance, add_beams(start.state, 2, 1), previous.T)
        return start.log_prior, *(x[..., 0, :].transpose(1, 2, 0, 3) for x in steps)

    (priors, *steps), ranks = over_focuses(walk, model, params, source)
    return jnp.exp(priors + ranks), *steps
