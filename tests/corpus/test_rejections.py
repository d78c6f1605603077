"""What a file marks as not to be learnt is not learnt, and no mark is missed for its spelling."""

import pytest

from focusjax import InputError
from focusjax.core.config import Reading
from focusjax.corpus.examples import examples_of, read_prompts
from focusjax.corpus.splits import load_corpus
from tests.corpus.test_formats import lines


@pytest.fixture
def learnt(save):
    def learnt(content, name="c.jsonl", **settings):
        files = {name: content if isinstance(content, str) else lines(content)}
        records = load_corpus(save(files), 0, Reading(**settings)).whole
        lead = "bot" if records.speakers else None
        return [reply for example in examples_of(records, lead) for reply in example.replies]

    return learnt


def chat(reply, **fields):
    return {
        "messages": [{"role": "user", "content": "Hi"}, {"role": "bot", "content": reply}]
    } | fields


def on_turn(reply, **fields):
    record = chat(reply)
    record["messages"][1] |= fields
    return record


def pair(reply, **fields):
    return {"post": "Hi", "response": reply} | fields


def post(reply, **fields):
    return {"post": "Hi", "responses": [reply]} | fields


def alpaca(reply, **fields):
    return {"instruction": "Hi", "output": reply} | fields


def rows(reply, **fields):
    turns = [{"speaker": "user", "text": "Hi"}, {"speaker": "bot", "text": reply} | fields]
    return [{"conversation": reply} | turn for turn in turns]


FORMS = [chat, on_turn, pair, post, alpaca, rows]


def corpus(form, *replies):
    made = [form(reply, **fields) for reply, fields in replies]
    return [row for part in made for row in part] if form is rows else made


@pytest.mark.parametrize("form", FORMS)
def test_a_rejected_reply_is_not_learnt_and_is_counted(learnt, form, capsys):
    marks = [
        {"label": False},
        {"kto_tag": "false"},
        {"weight": 0.0},
        {"isRejected": True},
        {"approved": "No"},
        {"feedback": "thumbs-down"},
        {"Rating": -1},
        {"feedback": {"rating": "thumbsDown"}},
        {"vote": "👎🏽"},
        {"History only": "yes"},
        {"historyOnly": True},
    ]
    others = [{"label": True}, {"label": 2}, {"rating": 1}, {"rejected": "Go."}, {"weight": 0.5}]
    replies = [(f"Bad {n}", mark) for n, mark in enumerate(marks)]
    replies += [(f"Good {n}", fields) for n, fields in enumerate(others)]
    assert learnt(corpus(form, *replies)) == [f"Good {n}" for n in range(len(others))]
    assert "marked as rejected in kto_tag" in capsys.readouterr().err


def test_a_mark_that_means_something_else_can_be_ignored(learnt):
    assert learnt([chat("Yes", status="rejected")]) == ["Yes"]
    assert learnt([on_turn("No", status="rejected"), chat("Yes")]) == ["Yes"]
    assert learnt([on_turn("Yes", label="rejected")], columns={"focus": "label"}) == ["Yes"]
    assert learnt([chat("Yes", approved=False)], columns={"history_only": None}) == ["Yes"]


def test_a_label_of_0_or_1_is_refused_until_its_meaning_is_given(learnt):
    table = "post,response,label\nHi,Yes,1\nHi,No,0\n"
    with pytest.raises(InputError, match="label is 0 or 1"):
        learnt(table, "c.csv")
    with pytest.raises(InputError, match="label is 0 or 1"):
        learnt([chat("Yes", label=1)] * 300 + [chat("No", label=0)])
    assert learnt(table, "c.csv", leave_out="label=0") == ["Yes"]
    assert learnt(table, "c.csv", columns={"history_only": None}) == ["Yes", "No"]


def test_an_input_is_answered_whatever_its_marks(save):
    path = save({"c.jsonl": lines([post("No", label=False), chat("No", label=False)])})
    assert len(read_prompts(path, Reading())) == 2


@pytest.mark.parametrize("form", FORMS[:1] + FORMS[2:])
def test_reasoning_is_no_part_of_a_reply(learnt, form):
    replies = {
        "<think>\nHm\n</think>\n\nOne.": "One.",
        "Hm, so.\n</think>\nTwo.": "Two.",
        "<think>Hm</think>Three. <THINKING>So</THINKING> Done.": "Three. Done.",
        "Four.\n<think>Hm, and then it was cut": "Four.",
        "Put it between <think> and </think> tags.": "Put it between <think> and </think> tags.",
        "End it with </think> there.": "End it with </think> there.",
    }
    assert learnt(corpus(form, *((text, {}) for text in replies))) == list(replies.values())


def test_reasoning_is_found_in_parts_and_in_alpacas_history_but_not_in_a_prompt(read):
    thought = "<think>Hm</think>Yes."
    prompt = "Reason so. <think> your steps here </think>"
    records = [
        chat([{"type": "text", "text": thought}]),
        {"system": prompt, "history": [["Hi", thought]], "instruction": "So?", "output": thought},
    ]
    texts = [[text for _, text in turns] for turns in read({"c.jsonl": lines(records)}).values()]
    assert texts == [["Hi", "Yes."], [prompt, "Hi", "Yes.", "So?", "Yes."]]


@pytest.mark.parametrize("form", [on_turn, rows])
@pytest.mark.parametrize(("field", "key"), [("fcous", "focus"), ("histroy_only", "history_only")])
def test_a_misspelt_field_is_refused(learnt, form, field, key):
    content = corpus(form, ("Yes", {"locus": "x", "focus2": "y"}), ("So", {field: "yes"}))
    with pytest.raises(InputError, match=f"{field} looks like a misspelt {key}"):
        learnt(content)
    assert learnt(content, columns={key: None}) == ["Yes", "So"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("key", "name"), [("history_only", "skip"), ("focus", "meta.topic"), ("turn", "sent")]
)
def test_a_key_that_names_no_field_is_refused(learnt, form, key, name):
    with pytest.raises(InputError, match=f"no column {name} among"):
        learnt(corpus(form, ("Yes", {"meta": {"kind": "x"}})), columns={key: name})


def test_an_input_needs_only_the_field_that_holds_its_text(save):
    config = Reading(columns={"post": "asked", "response": "answer", "focus": "topic"})
    assert len(read_prompts(save({"c.jsonl": lines([{"asked": "Hi"}])}), config)) == 1
    with pytest.raises(InputError, match="no column asked among"):
        read_prompts(save({"c.jsonl": lines([{"post": "Hi", "askd": "So"}])}), config)


def test_only_the_training_split_must_have_a_named_mark(save):
    marked, plain = lines([on_turn("No", skip=True)]), lines([chat("Yes")])
    config = Reading(columns={"history_only": "skip"})
    corpus = load_corpus(save({"train.jsonl": marked, "valid.jsonl": plain}), 0, config)
    assert [len(list(examples_of(corpus.split(name), "bot"))) for name in corpus.splits] == [0, 1]
    with pytest.raises(InputError, match=r"train\.jsonl: no column skip"):
        load_corpus(save({"train.jsonl": plain, "valid.jsonl": marked}), 0, config)


def test_the_keys_of_a_source_do_not_refuse_what_was_written_from_it(save, tmp_path):
    names = {"conversation": "Case", "speaker": "Who", "text": "Said", "focus": "Topic"}
    config = Reading(columns=names | {"turn": "At", "history_only": "Skip"})
    table = "".join(f"c{n},a,Hi {n},Greet,1,yes\n" for n in range(4))
    source = load_corpus(save({"c.csv": "Case,Who,Said,Topic,At,Skip\n" + table}), 0, config)
    (folder := tmp_path / "split").mkdir()
    source.write(folder)
    assert load_corpus(folder, 0, config).fingerprint() == source.fingerprint()
    assert len(read_prompts(folder / "test.jsonl", config)) == 1
    assert len(read_prompts(save({"input.jsonl": lines([chat("Yes")])}), config)) == 1
