import pytest
from sentencepiece import SentencePieceProcessor

from focusjax import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.runs.presets import load_config
from focusjax.tokens.pieces import PieceCodec
from focusjax.tokens.vocabulary import BLOCK, END, UNK, UNSEEN_SPEAKER


def example(*turns, reply="ok"):
    history = tuple(Turn(speaker=speaker, text=text) for speaker, text in turns)
    return Example("e", history, len(history), (reply,))


HEARING = example(
    ("judge", "a b"), ("party", "c"), ("party", "d"), ("judge", "e"), ("party", "f g")
)
CHINESE = example(
    ("judge", "还了吗，利息呢？"), ("party", "没有……（真的）！ＡＢ：5元 Then we met.")
)


def learn(examples, preset="frg_tiny", **data):
    return PieceCodec.learn(examples, load_config(preset, {"data": {"lead": "judge", **data}}))


def marked(codec, shown):
    names = {BLOCK: "<b>", UNSEEN_SPEAKER: "<?>", 6: "<judge>", 7: "<party>"}
    source = codec.source(shown)
    return " ".join(
        names[n] if n < codec.vocabulary.first_piece else codec.text([n], source)
        for n in source.ids
    )


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, "a b <judge> c <party> d <party> <b> e <judge> f g <party> <b>"),
        ({"max_turns": 2}, "e <judge> f g <party> <b>"),
        ({"max_source_length": 3}, "g <party> <b>"),
        ({"max_source_length": 8}, "e <judge> f g <party> <b>"),
    ],
)
def test_frg_input_has_speaker_and_block_tokens_and_keeps_the_end(limits, expected):
    assert marked(learn([HEARING], tokenizer="words", **limits), HEARING) == expected


def test_the_cvae_reads_the_history_as_one_post():
    assert marked(learn([HEARING], "cvae_tiny", tokenizer="words"), HEARING) == "a b c d e f g"


def test_an_unseen_speaker_has_a_reserved_id():
    assert marked(learn([HEARING], tokenizer="words"), example(("clerk", "a"))) == "a <?> <b>"


@pytest.mark.parametrize("tokenizer", ["words", "sentencepiece"])
def test_text_cannot_produce_a_control_token(tokenizer):
    hostile = example(("judge", "<b> ＜b＞ </s> <s> <pad> <unk> <judge> judge"))
    for blanks in (True, False):
        codec = learn([hostile], tokenizer=tokenizer, blanks=blanks)
        source = codec.source(hostile)
        assert min(source.ids[:-2]) >= codec.vocabulary.first_piece
    assert codec.text(source.ids, source) == hostile.history[0].text


@pytest.mark.parametrize("text", [*(t.text for t in CHINESE.history), "鑫淼还了吗？ Zoë paid 🙂"])
def test_text_comes_back_unchanged_even_with_unseen_characters(text):
    # A copied value takes the space that its context needs, which is none after a Chinese mark.
    for blanks, expected in ((False, text), (True, text.replace("？ ", "？"))):
        codec = learn([CHINESE], blanks=blanks)
        source = codec.source(example(("party", text)))
        assert codec.text(codec.target(text, source), source) == expected


def test_a_whole_blank_is_not_exempt_from_ngram_blocking():
    codec = learn([CHINESE])
    assert codec.vocabulary.piece_ids["___"] not in codec.repeatable


def test_a_word_is_the_same_piece_at_the_start_of_a_reply():
    codec = learn([CHINESE])

    def split(text):
        return codec.encode([text])[text]

    assert split("we met") == split("Then we met")[-len(split("we met")) :]
    assert split("鑫淼") == ["鑫淼"] and split("we met 鑫淼")[-1] == "▁鑫淼"


def test_splitting_word_by_word_gives_sentencepieces_own_pieces():
    codec = learn([CHINESE, HEARING])
    whole, ids = (
        SentencePieceProcessor(model_proto=codec.tokenizer),
        codec.vocabulary.piece_ids,
    )
    for text in [" Then we met. we met鑫淼，淼 还了元", "还了吗， 利息呢 还了吗，", " a b"] * 2:
        expected = [ids.get(piece, piece) for piece in whole.encode(text, out_type=str)]
        assert codec.encode([text.strip()]) == {text.strip(): expected}


def test_only_the_sources_unknown_words_extend_the_vocabulary():
    codec = learn([HEARING], tokenizer="words")
    size, source = codec.vocabulary.size, codec.source(example(("party", "x y x")))
    assert source.ids[:3] == [size, size + 1, size]
    assert codec.target("y z", source) == [size + 1, UNK, END]


def test_a_cut_reply_has_no_end_token():
    codec = learn([HEARING], tokenizer="words", max_target_length=3)
    a, b, c = (codec.vocabulary.piece_ids[word] for word in "abc")
    examples = [example(("judge", "a"), reply=reply) for reply in ("a b", "a b c a")]
    assert codec.pairs(examples).target.tokens.tolist() == [a, b, END, a, b, c]
    assert codec.pairs(examples[1:], cut=False).target.tokens.tolist() == [a, b, c, a, END]


def test_the_tokenizer_adapts_to_any_vocabulary_size():
    assert 30 < learn([CHINESE] * 20, vocab_size=8000).vocabulary.size < 200
    characters = "".join(chr(0x4E00 + n) for n in range(500))
    codec = learn([example(("judge", characters + characters[-3:] * 9))], vocab_size=100)
    assert codec.vocabulary.size == 100
    assert characters[-1] in "".join(codec.vocabulary.pieces)
    with pytest.raises(InputError, match=r"data\.vocab_size"):
        learn([CHINESE], vocab_size=5)


def test_a_small_vocabulary_keeps_the_characters_of_a_common_phrase():
    rare = [example(("judge", chr(0x5E00 + n))) for n in range(300)]
    common = [example(("judge", f"很高兴为你解答{chr(0x5E00 + n)}")) for n in range(50)]
    codec = learn([*rare, *rare, *common], vocab_size=100)
    assert set(map(type, *codec.encode(["很高兴为你解答"]).values())) == {int}


def test_long_lines_are_not_dropped_from_the_tokenizers_training():
    assert "利" in "".join(learn([example(("judge", "利息" * 5000))]).vocabulary.pieces)


def test_the_character_that_sentencepiece_reserves_is_copied_like_any_unknown_one():
    bars = example(("party", "so loud ▃▅▇ now"), reply="▅ loud")
    codec = learn([bars])
    source = codec.source(bars)
    assert codec.text(source.ids, source) == "so loud ▃▅▇ now" and "▅" in source.unknown
