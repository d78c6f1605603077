"""The models learn what they are for."""

import io
import random
import re
import shutil
from collections import Counter
from contextlib import redirect_stdout
from unittest import mock

import pytest

import focusjax
from focusjax.apps.cli.demo import run_demo
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import Record
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run
from tests.helpers import read_jsonl, train_whole, write_jsonl

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory, cvae_run):
    """Only FRG is trained. A barely trained run stands in for the CVAEs, which learn below."""

    def train(preset, data, run):
        if preset == "frg_tiny":
            return train_whole(preset, data, run)
        return shutil.copytree(cvae_run, run)

    folder = tmp_path_factory.mktemp("demo")
    with mock.patch("focusjax.apps.cli.demo.train", train), redirect_stdout(io.StringIO()) as out:
        run_demo(folder)
    return folder, out.getvalue()


@pytest.fixture(scope="module")
def frg(demo):
    return focusjax.load(demo[0] / "frg_tiny")


def claim(text):
    return [{"speaker": "plaintiff", "text": text}]


def test_the_demo_prints_scores_and_ranked_suggestions(demo):
    assert "synthetic" in demo[1] and "context gain" in demo[1]
    assert "1. [Repayment" in demo[1] and "2. [Closing" in demo[1]


def test_frgs_ranker_beats_the_majority_class(demo):
    labels = {
        f"{record['id']}#{number}": turn["focus"]
        for record in read_jsonl(demo[0] / "synthetic_hearings/test.jsonl")
        for number, turn in enumerate(record["turns"])
        if "focus" in turn
    }
    lines = read_jsonl(demo[0] / "frg_tiny/predictions.jsonl")
    right = sum(line["candidates"][0]["focus"] == labels[line["id"]] for line in lines)
    assert right > 2 * max(Counter(labels.values()).values())


def test_frgs_decoders_differ_by_focus(frg):
    history = [  # from here, hearings go on to either focus
        *claim("I lent Kamo 4700 yuan."),
        {"speaker": "judge", "text": "Did Kamo receive the 4700 yuan?"},
        {"speaker": "defendant", "text": "Yes, I received it."},
    ]
    replies = {candidate.focus: candidate.text for candidate in frg.suggest(history, top=2)}
    assert "mediation" in replies["Closing"] or "adjourn" in replies["Closing"]
    assert "Kamo paid back" in replies["Repayment"] or "4700 yuan still" in replies["Repayment"]


def test_frg_copies_a_name_of_unseen_characters(frg):
    replies = frg.suggest(claim("I lent 鑫淼 4700 yuan."), focus="Principal")
    assert any("Did 鑫淼 receive" in reply.text for reply in replies)
    assert not any("<unk>" in reply.text for reply in replies)


def test_frg_copies_a_number_whole_though_it_has_seen_only_round_ones(frg):
    sums = random.Random(0).sample(range(1001, 9999), 40)
    found = frg.suggest_many([claim(f"I lent Kamo {amount} yuan.") for amount in sums])
    stated = 0
    for amount, replies in zip(sums, found, strict=True):
        numbers = {word for reply in replies for word in re.findall(r"\w*\d\w*", reply.text)}
        assert numbers <= {str(amount)}
        stated += f" {amount} " in replies[0].text
    assert stated > 30


def test_frg_completes_a_word_and_what_is_sure_to_follow(frg):
    history = claim("I lent Kamo 4700 yuan.")
    assert frg.complete(history, "Did Kamo rec") == "eive the 4700 yuan?"
    assert frg.complete(history, "Did Kamo ").startswith("receive")
    assert frg.suggest(history, prefix="Did Kamo rec")[0].text == "Did Kamo receive the 4700 yuan?"


def test_frg_is_less_sure_after_nonsense_than_after_any_real_turn(demo, frg):
    real = [item["candidates"][0] for item in read_jsonl(demo[0] / "frg_tiny/predictions.jsonl")]
    for nonsense in ("asdf qwer", "鑫淼焱垚", "?!?!?! 1#%"):
        assert frg.suggest(claim(nonsense))[0].confidence < min(item["confidence"] for item in real)


def test_steering_gives_a_sentence(frg):
    replies = frg.suggest(claim("I lent Kamo 4700 yuan."), dwell_on="yuan")
    assert len(replies) == 3 and "yuan" in replies[0].text
    for reply in replies:
        assert len(reply.text.split()) >= 4 and not reply.text.startswith("yuan")


def test_frg_copies_unseen_whole_words(tmp_path):
    names = random.Random(0).sample(range(10**6), 300)
    posts = [{"post": f"我 借给 甲{n} 钱", "responses": [f"甲{n} 还了 吗 ？"]} for n in names]
    data = write_jsonl(tmp_path / "posts.jsonl", posts)
    settings = {"data.tokenizer": "words", "data.vocab_size": 20, "train.max_steps": 80}
    settings["data.blanks"] = False  # Otherwise the digits in each name are a value.
    model = focusjax.load(focusjax.train("frg_tiny", data, tmp_path / "run", settings))
    assert model.suggest("我 借给 欧阳修 钱")[0].text == "欧阳修 还了 吗 ？"
    assert model.complete("我 借给 欧阳修 钱", "欧阳修 还") == "了 吗 ？"


def test_the_cvae_gives_several_replies_to_a_post_that_has_several(tmp_path, capsys):
    replies = {
        "what shall we eat": [
            "noodles would be nice",
            "let us bake bread",
            "just soup",
            "any fish",
        ],
        "where is my hat": ["on your head"],
    }
    posts = [{"post": post, "responses": texts} for post, texts in replies.items()]
    write_jsonl(tmp_path / "train.jsonl", posts * 20)
    write_jsonl(tmp_path / "valid.jsonl", posts * 4)
    run = focusjax.train("cvae_tiny", tmp_path, tmp_path / "run", {"data.tokenizer": "words"})
    model = focusjax.load(run, {"decode.raw": True})
    several, one = ({c.text for c in model.suggest(post, top=20)} for post in replies)
    assert len(several & set(replies["what shall we eat"])) >= 3
    assert one == {"on your head"}
    last = read_jsonl(run / "metrics.jsonl")[-1]
    assert last["kl"] > 0.5 and last["active_units"] >= 1
    assert last["latent_gain"] > 0.5 and "ignores the latent" not in capsys.readouterr().err


def test_the_focus_alone_can_choose_the_word_that_a_reply_takes_up(tmp_path):
    things = ["hat", "dog", "key", "map", "cup", "pen", "bus", "egg", "fan", "jam", "net", "oak"]
    rng = random.Random(0)
    lists = [rng.sample(things, 3) for _ in range(400)]
    posts = [{"post": " ".join(item), "responses": [f"which {w}" for w in item]} for item in lists]
    settings = {
        "data.tokenizer": "words",
        "data.blanks": False,
        "decode.raw": True,
        "model.latent_to_decoder": False,
        "model.squared_focus_loss": True,  # the plain norm holds the focus flat
        "model.free_bits": 0.5,
        "optimizer.decay_steps": 1500,
        "train.max_steps": 1500,
        "train.validate_every": 1500,
    }
    data = write_jsonl(tmp_path / "posts.jsonl", posts)
    run = focusjax.train("cvae_tiny", data, tmp_path / "run", settings)
    (replies,) = Responder(Run.open(run)).explain([Request(prompt(Record(post="oak jam cup")), 30)])
    assert {reply.candidate.text for reply in replies} == {"which oak", "which jam", "which cup"}
    chosen = [f"which {['oak', 'jam', 'cup'][reply.focus.argmax()]}" for reply in replies]
    assert (
        sum(reply.candidate.text == item for reply, item in zip(replies, chosen, strict=True)) > 20
    )


def asked_about(frg, text, word):
    return frg.suggest(claim(text), focus="Principal", dwell_on=word, prefix="Did ")[0].text


def test_steering_at_its_default_strength_picks_among_like_values(frg):
    for amount in ("4700", "900"):
        reply = asked_about(frg, "I lent Kamo 4700 yuan. I lent Kamo 900 yuan.", amount)
        assert reply == f"Did Kamo receive the {amount} yuan?"
    for name in ("Kamo", "Rostev"):
        assert name in asked_about(frg, "I lent Kamo and Rostev 4700 yuan.", name)


def test_strong_steering_overrules_what_the_model_is_sure_of(demo):
    frg = focusjax.load(demo[0] / "frg_tiny", {"decode.steering": 15})
    for name in ("Kamo", "Rostev"):
        assert name in asked_about(frg, "I lent Kamo 4700 yuan. I lent Rostev 4700 yuan.", name)


def test_the_joint_model_gives_several_replies_within_a_focus_and_copies(demo, tmp_path):
    settings = {
        "model.name": "joint",
        "model.latent_size": 4,
        "model.annealing_steps": 100,
        "train.start_from": demo[0] / "frg_tiny",
    }
    run = focusjax.train("frg_tiny", demo[0] / "synthetic_hearings", tmp_path, settings)
    model, history = focusjax.load(run), claim("I lent Kamo 4700 yuan.")
    assert {c.text for c in model.suggest(history, top=12, focus="Principal")} >= {
        "Did Kamo receive the 4700 yuan?",
        "When was the loan of 4700 yuan paid out?",
    }
    assert len({candidate.focus for candidate in model.suggest(history)}) == 3
