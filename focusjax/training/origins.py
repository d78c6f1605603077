"""Warm starts: a run's initial weights, from another run or from pretrained word vectors."""

from itertools import compress
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Bool, UInt64

from focusjax.core.config import Config
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.words import fold
from focusjax.models.base import COUNTED, Model, Params, initial_params
from focusjax.models.protocols import HasFocuses
from focusjax.models.registry import model_class, stages_of
from focusjax.runs.checkpoints import Progress
from focusjax.runs.export import best_weights, without_rare_terms
from focusjax.runs.run import Run
from focusjax.tokens.codec import Codec
from focusjax.tokens.word_vectors import read_word_vectors


class Origin(NamedTuple):
    run: Run
    progress: Progress
    params: Params


def open_origin(config: Config, out: Path) -> Origin | None:
    """Opens the run of `train.start_from`. All hosts must call this, as Orbax waits for all."""
    if config.train.start_from is None:
        return None
    origin = Run.open(Path(config.train.start_from), config.model_name)
    if origin.folder.resolve() == out.resolve():
        raise InputError(f"train.start_from is {out} itself; choose another --out")
    old = origin.config
    old_class, new_class = model_class(old.model.name), model_class(config.model.name)
    if not (issubclass(old_class, new_class) or issubclass(new_class, old_class)):
        raise InputError(
            f"{origin.folder} is a {old.model.name} run; start from a run of this model"
        )
    if old.data.tokenizer != config.data.tokenizer:
        raise InputError(f"add data.tokenizer={old.data.tokenizer}, as {origin.folder} has it")
    for key in config.model.inherited:
        if (value := getattr(old.model, key)) != getattr(config.model, key):
            raise InputError(f"add model.{key}={value}, as {origin.folder} has it")
    return Origin(origin, *best_weights(origin))


def inherited_conversations(origin: Origin | None) -> UInt64[np.ndarray, " _"]:
    """Returns the hashes of the conversations that the origin was trained on."""
    hashes = origin.run.trained_on() if origin else None
    if origin and hashes is None:
        console.print(
            f"{origin.run.folder} does not say what it was trained on; "
            "if valid or test has any of that, their scores are too good"
        )
    return np.zeros(0, np.uint64) if hashes is None else hashes


def initial_weights(codec: Codec, origin: Origin | None) -> Params:
    """Returns the weights that replace random ones. NaN marks an entry that stays random."""
    stages = stages_of(codec.config, codec.vocabulary)
    if origin:
        return _weights_of(*origin, codec, stages[-1].model)
    if codec.config.train.word_vectors:
        return _embedding(Path(codec.config.train.word_vectors), codec, stages[0].model)
    return {}


def _shapes(model: Model) -> Params:
    return jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))


def _same_focuses(codec: Codec, origin: Run) -> Bool[np.ndarray, "new old"]:
    """Matches focuses by name. Discovered ones match only if the same labeller found them."""
    new, old = codec.vocabulary.focuses or (None,), origin.focuses
    labellers = codec.labeller, without_rare_terms(codec).labeller
    if (old_labeller := origin.codec.labeller) and old_labeller.to_bytes() in (
        labeller.to_bytes() for labeller in labellers if labeller
    ):
        return np.eye(len(old), dtype=bool)
    names = [None if name and codec.is_discovered(name) else fold(name) for name in new]
    return np.array([[name == fold(other) for other in old] for name in names])


def _weights_of(
    origin: Run, progress: Progress, params: Params, codec: Codec, model: Model
) -> Params:
    if stages_of(origin.config, origin.codec.vocabulary)[progress.stage].model.traits.focuses:
        if model.traits.focuses:
            same = _same_focuses(codec, origin)[: model.traits.focuses]
            if dropped := ", ".join(compress(origin.focuses, same.sum(0) == 0)):
                console.print(f"the data lacks these focuses of {origin.folder}: {dropped}")
        else:
            same = np.zeros((1, len(origin.focuses)), bool)
        same |= ~same.any(1, keepdims=True)  # A new focus gets the mean of all.
        assert isinstance(model, HasFocuses)
        params = model.mix_focuses(params, (same / same.sum(1, keepdims=True)).astype(np.float32))
    expected = {k: v for k, v in flatten_dict(_shapes(model)).items() if COUNTED not in k[-1]}
    sizes = origin.codec.vocabulary.size, codec.vocabulary.size
    inherited = {
        name: _grown(weights, expected[name].shape, *sizes)
        for name, weights in flatten_dict(params).items()
        if name in expected
    }
    if added := sizes[1] - sizes[0]:
        console.print(f"the data adds {counted(added, 'token')} to those of {origin.folder}")
    for name, weights in inherited.items():
        if weights.shape not in (expected[name].shape, (1, *expected[name].shape[1:])):
            old, new = origin.config.model.model_dump(), codec.config.model.model_dump()
            keys = (key for key in old if key != "name" and old[key] != new.get(key, old[key]))
            raise InputError(
                f"the weights of {origin.folder} do not fit at {'/'.join(name)}; it has "
                f"{', '.join(f'model.{key}={old[key]}' for key in keys)}, so match its sizes"
            )
    return unflatten_dict(inherited)


def _grown(weights: np.ndarray, wanted: tuple[int, ...], old: int, new: int) -> np.ndarray:
    """Pads the vocabulary's axis from `old` to `new` entries, with NaN for the new tokens."""
    axes = zip(weights.shape, wanted, strict=True)
    padding = [(0, new - old if sizes == (old, new) else 0) for sizes in axes]
    return np.pad(weights, padding, constant_values=np.nan)


def _embedding(path: Path, codec: Codec, model: Model) -> Params:
    if "table" not in (embedding := _shapes(model).get("embed", {})):
        raise InputError(
            f"{model.config.name} has no parameter embed/table; drop train.word_vectors"
        )
    table = np.full(embedding["table"].shape, np.nan, np.float32)
    pieces = codec.vocabulary.pieces
    vectors = read_word_vectors(path, pieces, table.shape[1])
    for piece, vector in vectors.items():
        table[codec.vocabulary.piece_ids[piece]] = vector
    if model.traits.tied:  # Its rows are also the output layer, which needs them of unit length.
        table /= np.nanmean(np.linalg.norm(table, axis=1))
    console.print(f"{path} has vectors for {len(vectors):,} of the {len(pieces):,} pieces")
    return {"embed": {"table": table}}
