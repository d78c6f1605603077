"""Rows of whole conversations, against the same replies read one at a time."""

import json
import random
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers

from focusjax.core.config import DecodeConfig
from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.records import Record, Turn
from focusjax.inference import decoding, prefix_cache
from focusjax.inference.engine import Job, Settings
from focusjax.inference.explanations import Wording
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.inference.reading import Branch
from focusjax.inference.typists import Keystroke
from focusjax.layers.kernels.forms import form
from focusjax.models.base import initial_params
from focusjax.models.lm.codec import BackboneCodec
from focusjax.models.lm.tuned import TunedLlama
from focusjax.models.registry import stages_of
from focusjax.runs.presets import load_config
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.vocabulary import END, PAD, START
from focusjax.training import lower_layers
from focusjax.training.finishing.histories import read_stretches, sample_stretches
from focusjax.training.lower_layers import LowerLayers
from tests.helpers import assert_close, pad

KEY = jax.random.key(0)


def conversation(seed, turns):
    chance, words = random.Random(seed), ["Did", "the", "loan", "yuan", "paid", "利息", "Yes"]

    def turn(number):
        text = " ".join(chance.choices(words, k=chance.randint(1, 7)))
        if chance.random() < 0.4 or not number:
            return Turn("party", text)
        return Turn("judge", text, chance.choice(["a", "b", "c", None]))

    return list(examples_of([Record(id=seed, turns=tuple(map(turn, range(turns))))], "judge"))


EXAMPLES = [example for seed in range(3) for example in conversation(seed, 7 + (seed == 2))]
_SAID = "I paid.", "Did the loan?", "Yes", "利息。", "paid (the loan).", "Did the loan?"
PUNCTUATED = Example("", tuple(map(Turn, ["party", "judge"] * 3, _SAID)), 5, _SAID[-1:])


def codec_of(backbone, **more):
    settings = {"model.backbone": backbone, "model.adapted_layers": 2, "data.lead": "judge"}
    settings["model.precision"] = "float32"
    return BackboneCodec.learn(EXAMPLES, load_config("frg_lm", settings | more))


@pytest.fixture(scope="module", params=["adapters", "all"])
def trained(request, backbone):
    settings = {"model.tune": request.param, "data.max_source_length": 320}
    return with_random_weights(codec_of(backbone, **settings))


def with_random_weights(codec):
    """The codec, and a model whose every learnt weight is random."""
    model, normal = (
        stages_of(codec.config, codec.vocabulary)[0].model,
        np.random.default_rng(0).normal,
    )
    shapes = jax.eval_shape(partial(initial_params, model), KEY)
    params = jax.tree.map(lambda leaf: np.float32(normal(0, 0.1, leaf.shape)), shapes)
    return codec, model, {"params": params, "backbone": model.load_backbone(False).weights}


@partial(jax.jit, static_argnums=0)
def terms_of(model, variables, batch):
    return model.apply(variables, batch, method="loss")


def alone(codec, model, variables, examples):
    """Each reply's surprise under its own focus, and the ranker's, from its history alone."""
    pairs = codec.pairs(examples)
    log_probs, log_ranks = engine_of(codec, model, variables).score(pairs, 1)
    rows, is_labelled = np.arange(len(pairs)), pairs.focus >= 0
    # A reply without a label is read under no focus's weights.
    bare = variables["params"] | {
        "focal": jax.tree.map(np.zeros_like, variables["params"]["focal"])
    }
    unfocused, _ = engine_of(codec, model, variables | {"params": bare}).score(pairs, 1)
    nll = -np.where(is_labelled, log_probs[rows, pairs.focus], unfocused[:, 0])
    return nll, -np.where(is_labelled, log_ranks[rows, pairs.focus], 0)


def engine_of(codec, model, variables):
    return LanguageModelEngine(model, variables, codec.config)


def prefilled(engine, *sources):
    return next(engine.prefill(Ragged.of(sources)))


@pytest.mark.slow
def test_no_reply_sees_a_later_turn_another_conversation_or_a_label(trained):
    codec, model, variables = trained
    rows = codec.rows(EXAMPLES)
    assert len(rows) == 1 and rows.source.lengths[0] > 256 and -1 in codec.focuses(EXAMPLES)
    terms = terms_of(model, variables, rows.batch(np.arange(1), 2, (320, 250)))
    nll, rank = alone(codec, model, variables, EXAMPLES)
    assert_close(terms.per_token["generation"], np.array([nll.sum(), 0]))
    assert_close(terms.per_example["rank"], np.array([rank.sum(), 0]))
    assert terms.per_example["labelled"][0] == sum(own.focus is not None for own in EXAMPLES)


@pytest.mark.slow
def test_the_engines_search_is_that_of_one_program_and_scores_a_reply_as_a_whole(trained):
    codec, model, variables = trained
    sources, engine = [codec.source(e).ids for e in EXAMPLES[:3]], engine_of(*trained)
    focuses, plan = np.array([[2, 0], [1, 2], [0, 1]]), decoding.Plan(2, 2)
    settings = Settings(DecodeConfig(beam_size=3), Rules(5, 5), traced=True)
    jobs = [Job(row, dict.fromkeys(own.tolist(), ()), 2, 2) for row, own in enumerate(focuses)]
    results = engine.search(prefilled(engine, *sources)._replace(batch_size=8), jobs, settings)

    encoded, _ = decoding.encode(model, variables, pad(sources))
    inputs = model, variables, encoded, focuses, KEY
    tokens, scores = decoding.search(*inputs, *settings[:2], plan).hypotheses
    attention = jax.jit(decoding.trace, static_argnums=0)(*inputs, tokens).attention
    for row, condition in np.ndindex(focuses.shape):
        found, tracer, _ = results[row][focuses[row, condition]]
        assert_close(
            found.hypotheses[:], (tokens[row, [condition]], scores[row, [condition]]), 1e-4
        )
        traced = [tracer(0, rank).attention[:6, : attention.shape[-1]] for rank in range(2)]
        assert_close(np.array(traced), attention[row, condition])
        target = Ragged.of([[*tokens[row, condition, 1].tolist(), END]])
        (whole,), _ = engine.score(Pairs.of(Ragged.of([sources[row]]), target, [0]), 1)
        assert_close(whole[focuses[row, condition]], scores[row, condition, 1], 1e-4)
        assert np.abs(np.diff(whole)).min() > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("adapted", [1, 2])
def test_drafts_that_share_branches_and_end_apart_are_those_of_one_program(
    backbone, adapted, monkeypatch
):
    settings = {"model.adapted_layers": adapted, "data.max_source_length": 320}
    codec, model, variables = with_random_weights(codec_of(backbone, **settings))
    sources = [codec.source(conversation(seed, 30)[-seed]).ids for seed in (1, 8)]
    engine, focuses = engine_of(codec, model, variables), np.array([[2, 0, 1], [1, 2, 0]])
    decode = DecodeConfig(method="drafts", temperature=0.3, top_k=3)
    settings = Settings(decode, Rules(1, 12, end_above=0.002), traced=False)
    judge = np.random.default_rng(0).normal(size=model.architecture.hidden_size)
    jobs = [
        Job(row, dict.fromkeys(own.tolist(), ()), 4, 3, judge=judge)
        for row, own in enumerate(focuses)
    ]
    widths, decode_step = [], TunedLlama.decode

    def noting_widths(tuned, forks, *inputs):
        widths.append(forks.focus.shape[1])
        return decode_step(tuned, forks, *inputs)

    read = prefilled(engine, *sources)
    with monkeypatch.context() as patch:
        patch.setattr(TunedLlama, "decode", noting_widths)
        results = engine.search(read, jobs, settings)
    assert widths[0] == 4 and 12 in widths and widths[-1] < 12, widths

    with form("batched"):
        encoded, _ = decoding.encode(model, variables, pad(sources, 320))
        inputs = model, variables, encoded, focuses, jax.random.key(codec.config.seed)
        tokens, scores = decoding.search(*inputs, *settings[:2], decoding.Plan(3, 4)).hypotheses
    for row, condition in np.ndindex(focuses.shape):
        found, _, fits = results[row][focuses[row, condition]]
        expected = tokens[row, [condition]], scores[row, [condition]]
        assert_close(found.hypotheses[:], expected, 1e-4)
        replies = [[*own[own != PAD].tolist(), END] for own in np.asarray(tokens[row, condition])]
        states = engine.reply_states(read, row, [Branch(len(sources[row]), own) for own in replies])
        assert_close(fits[0], states @ judge, 1e-3)


@pytest.mark.slow
def test_one_more_turn_is_read_alone_and_gives_the_same_answer(trained, monkeypatch):
    codec, model, variables = trained
    *_, before, after = (codec.source(example).ids for example in conversation(5, 16))
    warm = engine_of(*trained)
    for source in (before, before[:40] + before[41:], codec.source(EXAMPLES[0]).ids):
        prefilled(warm, source)
    starts, prefill = [], TunedLlama.prefill

    def noting_starts(tuned, trunk, tokens, start):
        starts.append(start)
        return prefill(tuned, trunk, tokens, start)

    with monkeypatch.context() as patch:
        patch.setattr(TunedLlama, "prefill", noting_starts)
        log_ranks = prefilled(warm, after, after).log_ranks
    assert starts == [len(before)] and len(after) > 128
    assert_close(log_ranks[:1], decoding.encode(model, variables, pad([after], 320))[1])


@pytest.mark.slow
def test_the_prefix_cache_keeps_the_latest_used_within_its_bound(trained):
    engine = engine_of(*trained)
    one, two, three = ([START, *[word] * 40] for word in (20, 21, 22))
    (kept,) = prefilled(engine, one).encoding
    engine._cache.most_bytes = 2 * engine._cache.bytes_held
    dropped = prefilled(engine, two, one, three).encoding[0]
    assert engine._cache.bytes_held == engine._cache.most_bytes
    again = prefilled(engine, one, two).encoding
    assert again[0] is kept and again[1] is not dropped


@pytest.mark.slow
def test_a_live_prefix_cache_grows_with_the_backbone_as_far_as_memory_allows(trained, monkeypatch):
    tuned = engine_of(*trained)._tuned
    whole = sum(leaf.nbytes for leaf in jax.tree.leaves(tuned.empty_trunk(1, 128)))
    monkeypatch.setattr(prefix_cache, "_MOST_BYTES", whole)
    for memory, is_live, held in (1000, True, 12), (50, True, 5), (1, True, 1), (1000, False, 1):
        monkeypatch.setattr(prefix_cache, "device_memory", partial(int, memory * whole))
        assert prefix_cache.PrefixCache(tuned, None, 128, is_live).most_bytes == held * whole


@pytest.mark.slow
def test_typists_at_different_places_share_a_step_and_get_what_they_would_alone(trained):
    engine = engine_of(*trained)
    typists = engine._typists
    histories = prefilled(engine, *(trained[0].source(e).ids for e in EXAMPLES[:3])).encoding
    keystrokes = []
    for history, tokens in zip(histories, ([], [START, 20], [START] + [21] * 33), strict=True):
        typed = typists.nothing_typed
        for token in tokens:
            ((typed, _),) = typists.step([Keystroke(history, typed, token)])
        keystrokes.append(Keystroke(history, typed, 22 if tokens else START))
    assert_close(typists.step(keystrokes), [typists.step([own])[0] for own in keystrokes], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("trained", ["adapters"], indirect=True)
def test_the_lower_layers_run_once_for_a_row_that_comes_again(trained, monkeypatch):
    codec, model, variables = trained
    batch = codec.rows(EXAMPLES).batch(np.arange(1), 1, (320, 250))
    lower = LowerLayers(model, {"backbone": variables["backbone"]})
    prepared = lower.add_states(batch, comes_again=True)
    assert_close(terms_of(model, variables, prepared), terms_of(model, variables, batch))

    monkeypatch.setattr(lower_layers, "MOST_BYTES", prepared.lower_states.nbytes)
    other = batch._replace(source=batch.source[:, ::-1])
    lower.add_states(other, comes_again=True)
    monkeypatch.setattr(type(model), "apply", None)
    assert_close(lower.add_states(batch, True).lower_states, prepared.lower_states, 0)
    with pytest.raises(TypeError):  # That one did not fit.
        lower.add_states(other, True)


@pytest.mark.parametrize("seed", range(5))
def test_rows_hold_each_reply_once_after_its_own_history(backbone, seed):
    codec = codec_of(backbone, **{"data.max_source_length": 96, "data.max_target_length": 12})
    post = Example("post", (Turn("", "Did the loan"),), 1, ("Yes", "paid the loan"))
    examples = [*conversation(seed, 40), post, *conversation(seed + 9, 4)]
    rows, pairs, found = codec.rows(examples), codec.pairs(examples), []
    tokens, marks = rows.source.tokens, rows.marks.tokens
    assert rows.source.lengths.max() <= 96
    np.testing.assert_array_equal(tokens[1:][marks[:-1] > 0], rows.target.tokens)
    forks = np.flatnonzero(np.diff(marks, prepend=0) > 0)
    for fork, length in zip(forks, rows.reply_lengths, strict=True):
        found.append((marks[fork] - 2, *tokens[fork - 3 : fork + 1 + length]))
    sources, targets = (np.split(s.tokens, s.bounds[1:-1]) for s in (pairs.source, pairs.target))
    both = zip(pairs.focus, sources, targets, strict=True)
    assert sorted(found) == sorted((focus, *said[-4:], *reply) for focus, said, reply in both)


def test_a_long_history_keeps_its_first_turn_and_seldom_moves_its_start(backbone):
    codec, examples = codec_of(backbone), conversation(1, 200)
    first = codec.source(examples[0]._replace(position=1)).ids
    pinned, starts = first[: first.index(END) + 1], set()
    late = [codec.source(example).ids for example in examples if example.position > 130]
    for ids in late:
        assert 1000 <= len(ids) <= 1280 and ids[: len(pinned)] == pinned
        starts.add(tuple(ids[:100]))
    assert len(starts) < len(late) / 5


def test_a_long_post_keeps_its_end(backbone):
    codec = codec_of(backbone)
    source = codec.source(Example("", (Turn("", "loan " * 2000 + "Why?"),), 1))
    assert len(source.ids) <= 1280 and codec.text(source.ids, source).endswith("Why? judge:")


@pytest.mark.parametrize("pinned", [0, 1])
def test_a_conversation_is_split_as_its_whole_text_is(backbone, pinned):
    codec = codec_of(backbone, **{"model.pinned_turns": pinned})
    assert_split_as_whole(codec, backbone)
    assert {".\n", "?\n"} <= set(codec.pieces(codec.source(PUNCTUATED).ids, None))


def assert_split_as_whole(codec, backbone):
    tokenizer = Tokenizer.from_file(str(backbone / "tokenizer.json"))
    lines = [f"{turn.speaker}: {turn.text}\n" for turn in PUNCTUATED.conversation]
    line_break = tokenizer.encode("\n").ids[-1]
    for ids, text in (
        (codec.source(PUNCTUATED).ids, "".join(lines[:-1]) + "judge:"),
        (codec.rows([PUNCTUATED]).source.tokens, "".join(lines)),
    ):
        ours = [line_break if n == END else n - codec.vocabulary.first_piece for n in ids[1:]]
        assert ours == tokenizer.encode(text).ids


@pytest.mark.parametrize(("stored", "ending"), [({}, "?"), ({"codec_version": 2}, "?\n")])
def test_a_stored_codec_and_one_adapted_from_it_keep_their_split(
    backbone, tmp_path, stored, ending
):
    codec = codec_of(backbone)
    fields = json.loads(codec.files()["vocabulary.json"])
    del fields["codec_version"]
    (tmp_path / "vocabulary.json").write_text(json.dumps(fields | stored))
    for name in ("tokenizer.model", "facts.json"):
        (tmp_path / name).write_bytes(codec.files()[name])
    codec = BackboneCodec.read(tmp_path, codec.config).adapted(EXAMPLES, codec.config)
    assert codec.pieces(codec.encode(["Why?"])["Why?"], None)[-1] == ending
    assert json.loads(codec.files()["vocabulary.json"]) == fields | stored


def test_a_long_history_is_cut_at_a_turn_that_ends_within_a_token(backbone):
    codec = codec_of(backbone, **{"data.max_source_length": 400, "model.pinned_turns": 0})
    turns = (Turn("judge", "Did the loan?"),) * 200
    texts = (codec.text(codec.source(Example("", turns, n)).ids, None) for n in range(150, 200))
    assert all(text.startswith("judge: Did") for text in texts)


def test_a_target_ends_by_a_stem_and_a_prefix_does_not_end(backbone):
    codec, text = codec_of(backbone), "Did the loan?"
    assert codec.pieces(codec.encode([text])[text], None)[-1] == "?\n"
    assert codec.pieces(codec.target(text, None), None)[-2:] == ["?", "<end>"]
    assert codec.pieces(codec.encode_prefix(text), None)[-1] == "?"


def test_ngram_blocking_exempts_digits_and_parts_of_characters_and_blanks(backbone):
    codec = codec_of(backbone)
    for text in ("100000", "😀", "___"):
        assert set(codec.encode_prefix(text)[1:]) <= set(codec.repeatable)
    assert set(codec.encode_prefix("the loan")).isdisjoint(codec.repeatable)


def test_bytes_that_make_no_character_are_never_shown(backbone):
    codec = codec_of(backbone)
    space, *character = codec.encode_prefix("😀")
    word = codec.encode_prefix("loan")
    for broken in (character[:2], character[2:], character[::-1][:3]):
        assert (
            codec.text([*word, *broken, *word, space, *character, *broken], None) == "loan loan 😀"
        )


def test_a_tokenizer_that_falls_back_on_bytes_can_write_anything(backbone, tmp_path):
    """As Llama 2's does."""
    pieces = ["<s>", "▁", "a", ":", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE({p: n for n, p in enumerate(pieces)}, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = (
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1),
    )
    tokenizer.decoder = decoders.Sequence(list(steps))
    tokenizer.save(str(shutil.copytree(backbone, tmp_path / "own") / "tokenizer.json"))
    codec, text = codec_of(tmp_path / "own"), "a 😀😀 a"
    model = stages_of(codec.config, codec.vocabulary)[0].model
    ids, speakable = (
        codec.encode([text])[text],
        model.load_backbone(False).weights["tokens"]["speakable"],
    )
    assert speakable[np.array(ids) - codec.vocabulary.first_piece].all()
    assert codec.text(ids, None) == text
    assert_split_as_whole(codec, tmp_path / "own")
    assert codec.text(ids[:-3] + ids[-2:], None).startswith("a 😀")


def test_text_stays_text_and_characters_stay_whole(backbone):
    codec, text = codec_of(backbone), "<|endoftext|> <think> 利息\njudge: Yes"
    source = codec.source(Example("", (Turn("Stranger", text),), 1))
    first = codec.vocabulary.first_piece
    assert [number for number in source.ids if number <= first] == [START, END]
    assert codec.text(source.ids, source) == "Stranger: <|endoftext|> <think> 利息 judge: Yesjudge:"
    assert "<think>" not in codec.pieces(source.ids, source)
    wording = Wording.of(codec, source.ids, source)
    assert sum(wording.marked(["息"])) == len("息".encode())
    assert wording.sum_by_word(np.ones(len(source.ids))).sum() == pytest.approx(len(source.ids))


def test_a_language_that_the_backbone_lacks_is_named(backbone):
    codec, turns = codec_of(backbone), (Turn("", "Yes"),)
    english, chinese = (
        codec.advice(codec.rows([Example("", turns, 1, (reply,))]))
        for reply in ("Will both sides accept mediation?", "双方愿意调解吗？")
    )
    assert english is None and "Qwen" in chinese


@pytest.mark.slow
def test_earlier_turns_and_their_replies_are_read_off_the_last_history_as_each_is_alone(trained):
    codec, model, variables = trained
    engine, examples = engine_of(*trained), conversation(2, 8)
    (read,) = read_stretches(sample_stretches(examples, codec, 1000), codec, engine)
    texts = ["Yes", "Did the loan " * 9, "paid the yuan"] * 3
    states = read.reply_states([texts] * len(examples)).reshape(len(examples), len(texts), -1)
    ranker = variables["params"]["ranker"]
    log_ranks = jax.nn.log_softmax(read.ranker_inputs() @ ranker["kernel"] + ranker["bias"])

    tuned = decoding.apply(model, variables, "tuned")
    tuned = tuned.replace(layers=tuned.layers[: round(2 / 3 * len(tuned.layers))])
    assert len(examples) > 2
    for number, source in enumerate(map(codec.source, examples)):
        assert_close(log_ranks[number], prefilled(engine, source.ids).log_ranks[0], 1e-4)
        for place in (0, -1, -2):
            reply = codec.target(texts[place], source)[:48]
            trunk = tuned.prefill(tuned.empty_trunk(1, 320), pad([source.ids + reply], 320), 0)
            whole = np.asarray(trunk.states)[0, len(source.ids) :][: len(reply)]
            whole = whole / np.sqrt(np.square(whole).mean(-1, keepdims=True) + 1e-6)
            assert_close(states[number, place], whole.mean(0), 1e-3)
