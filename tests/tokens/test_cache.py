import os
import re
import shutil
from itertools import count, islice

import numpy as np
import pytest

from focusjax import InputError
from focusjax.core.streams import Spool, prefetch, sample
from focusjax.corpus.examples import split_examples
from focusjax.corpus.splits import load_corpus
from focusjax.models.lm.codec import BackboneCodec
from focusjax.runs.presets import load_config
from focusjax.tokens import cache
from focusjax.tokens.cache import TokenCache
from focusjax.tokens.pieces import PieceCodec
from tests.helpers import ROOT

IMPORT = re.compile(r"(?:from|import) focusjax\.(\w+)")


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "cache")
    return lambda: [path for path in tmp_path.glob("cache/tokens/*") if path.is_dir()]


def tokenize(path, **settings):
    token_cache = TokenCache(path, load_config("frg_tiny", settings))
    codec = token_cache.codec()
    return codec, token_cache.pairs(codec).train


def contents(pairs):
    arrays = *vars(pairs.source).values(), *vars(pairs.target).values(), pairs.focus
    return [array.tolist() for array in arrays]


def test_the_mapped_pairs_are_those_made_in_memory(hearings, entries, monkeypatch):
    monkeypatch.setattr(cache, "_EXAMPLES_PER_CHUNK", 7)
    codec, pairs = tokenize(hearings)
    examples = split_examples(load_corpus(hearings, 0, codec.config.data), "train", "judge")
    assert isinstance(pairs.source.tokens, np.memmap)
    assert contents(pairs) == contents(codec.pairs(list(examples)))


def test_the_cache_follows_the_content_and_the_settings(hearings, entries, tmp_path, monkeypatch):
    first = contents(tokenize(hearings)[1])
    copy = shutil.copytree(hearings, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.delattr(cache, "read_training_examples")
        assert contents(tokenize(copy, train={"batch_size": 3})[1]) == first
    assert contents(tokenize(copy, data={"max_source_length": 9})[1]) != first

    file = copy / "train.jsonl"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"yuan", b"euro", 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert contents(tokenize(copy)[1]) != first


def test_the_cache_reads_both_of_two_parallel_files(entries, tmp_path):
    (tmp_path / "all.src").write_text("a\nb\nc\n")
    for reply in ("x", "x x"):
        (tmp_path / "all.tgt").write_text(f"{reply}\n" * 3)
        _, pairs = tokenize(tmp_path / "all.src", data={"tokenizer": "words"})
        assert pairs.target.lengths.tolist() == [len(reply.split()) + 1]


def test_a_damaged_or_half_made_entry_is_made_anew(hearings, entries):
    first = contents(tokenize(hearings)[1])
    (file,) = (file for entry in entries() for file in entry.glob("train/target"))
    file.write_bytes(file.read_bytes()[::-1])
    assert contents(tokenize(hearings)[1]) == first
    (file.parent.parent / "checksum").unlink()
    file.unlink()
    assert contents(tokenize(hearings)[1]) == first


def test_the_oldest_entries_make_room_and_refused_input_leaves_none(hearings, entries, monkeypatch):
    with pytest.raises(InputError):
        tokenize(hearings, data={"lead": "clerk"})
    assert not entries()
    monkeypatch.setattr(cache, "_MAX_BYTES", 1)
    _, pairs = tokenize(hearings)
    first = contents(pairs)
    tokenize(hearings, seed=1)
    assert len(entries()) == 1 and contents(pairs) == first


def test_a_cache_that_cannot_be_written_only_costs_time(hearings, entries, tmp_path):
    expected = contents(tokenize(hearings)[1])
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert contents(tokenize(hearings)[1]) == expected


def test_a_spool_can_be_walked_twice_at_once():
    spool = Spool()
    for number in range(1000):
        spool.append(number)
    assert len(spool) == 1000
    assert list(zip(islice(spool, 300, None), spool, strict=False)) == [
        (n + 300, n) for n in range(700)
    ]


def test_a_sample_is_spread_over_the_whole():
    drawn = sample(range(10_000), 500, seed=0)
    assert drawn == sorted(set(drawn)) and len(drawn) == 500 and 4500 < np.mean(drawn) < 5500


def test_items_made_ahead_keep_their_order():
    assert list(islice(prefetch(count(), 4), 20)) == list(range(20))


def test_preparing_a_run_walks_the_training_split_six_times(hearings, entries, monkeypatch):
    walk, walked = Spool.__iter__, []

    def counting(spool):
        yield from walk(spool)
        walked.append(len(spool))

    monkeypatch.setattr(Spool, "__iter__", counting)
    tokenize(hearings)
    assert walked.count(40) == 6


@pytest.mark.parametrize(
    ("module", "decides_tokens"), [("corpus/words.py", True), ("training/loop.py", False)]
)
def test_only_the_code_that_tokenizes_is_in_the_key(
    module, decides_tokens, hearings, entries, monkeypatch
):
    tokenize(hearings)
    digest = cache.digest
    monkeypatch.setattr(cache, "digest", lambda path: "new" if path.match(module) else digest(path))
    tokenize(hearings)
    assert len(entries()) == (4 if decides_tokens else 2)


def test_the_key_covers_all_that_the_cache_imports_and_a_models_own_codec():
    hashed = cache._source_files(PieceCodec)
    imported = {name for file in hashed for name in IMPORT.findall(file.read_text("utf-8"))}
    assert "corpus" in imported and imported <= {file.parent.name for file in hashed}
    assert ROOT / "focusjax/models/lm/tokenizer.py" in cache._source_files(BackboneCodec)
