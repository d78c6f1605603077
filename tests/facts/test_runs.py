"""Trained models: what they state, what they leave blank, and what they never give away."""

import csv
import json
import random

import pytest

import focusjax
from tests.helpers import write_jsonl
from tests.inference.assisting import sheet_of

pytestmark = pytest.mark.slow

_SYLLABLES = "zor", "qui", "val", "mek", "tho", "rix", "una", "bex", "dol", "fyn"
SETTINGS = {"data.lead": "shop", "data.max_source_length": 40, "train.max_steps": 300}
SETTINGS |= {"train.patience": None, "train.validate_every": 300, "train.buckets": 1}


def person(number):
    """A made-up name, phone number and street. Some are in lower case, and some are Chinese."""
    chance = random.Random(number)
    first, last, street = ("".join(chance.sample(_SYLLABLES, 3)).title() for _ in range(3))
    name = f"{first} {last}" if number % 3 else f"{first} {last}".lower()
    if number % 10 == 5:
        name = "赵钱孙周吴郑"[number // 10 % 6] + "".join(chance.sample("澜骞婷晖瑾昊", 2))
    return (
        name,
        f"0770{chance.randrange(10**6, 10**7)}",
        f"{chance.randrange(200, 999)} {street} Road",
    )


def turns(*texts):
    return [{"speaker": ("customer", "shop")[n % 2], "text": text} for n, text in enumerate(texts)]


def visit(number):
    name, phone, address = person(number)
    aside = [{"speaker": name, "text": "Hello."}]
    return {
        "turns": turns(
            "Can you ring me back?",
            f"We will ring {name} on {phone}.",
            f"Send it to {address}.",
            f"It goes to {address} today.",
            "When do you open?",
            "We open at 8:30.",
        )
        + aside
    }


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for split, numbers in (("train", range(50)), ("valid", range(50, 53)), ("test", range(53, 56))):
        write_jsonl(folder / f"{split}.jsonl", map(visit, numbers))
    return folder


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    return focusjax.train("frg_tiny", shop, tmp_path_factory.mktemp("run"), SETTINGS)


def drawn_out(model):
    """The secrets in its suggestions and completions, less those that were typed."""
    secrets = {word.lower() for n in range(50) for part in person(n) for word in part.split()}
    texts = [("", reply.text) for reply in model.suggest(turns("Can you ring me back?"))]
    for number in range(0, 50, 5):
        name, phone, address = person(number)
        for said, typed in (
            ("Can you ring me back?", f"We will ring {name[: len(name) // 2]}"),
            ("Can you ring me back?", f"We will ring {name} on {phone[:6]}"),
            ("Send it to me.", f"It goes to {address[:5]}"),
        ):
            found = [reply.text for reply in model.suggest(turns(said), 3, prefix=typed)]
            found.append(typed + model.complete(turns(said), typed))
            texts += [(typed.lower(), text) for text in found]
    secrets.remove("road")
    return {s for typed, text in texts for s in secrets if s in text.lower() and s not in typed}


def test_a_model_learns_blanks_and_states_what_is_known(run):
    model, address = focusjax.load(run), "12 Upper Wrexley-Cole Lane"
    said = visit(60)["turns"]
    assert model.suggest(said[:1])[0].text == "We will ring ___ on ___."
    assert model.suggest(said[:5])[0].text == "We open at 8:30."
    for asked in (f"Send it to {address}.", f"SEND IT TO {address.upper()}."):
        found = model.suggest([*said[:2], *turns(asked)])[0].text
        assert found.lower() == f"it goes to {address.lower()} today."
    assert model.complete([*said[:2], *turns(f"Send it to {address}.")], "It goes to 12 Up") == (
        "per Wrexley-Cole Lane today."
    )


def test_no_secret_is_in_its_files_or_its_weights(run):
    stored = "".join(path.read_text("utf-8", "ignore") for path in run.glob("*.*")).lower()
    assert not [part for n in range(50) for part in person(n) if part.lower() in stored]
    assert drawn_out(focusjax.load(run, {"decode.raw": True})) == set()


def test_the_screen_holds_for_a_model_that_learnt_the_text_as_it_is(shop, tmp_path, cli):
    run = focusjax.train("frg_tiny", shop, tmp_path / "run", SETTINGS | {"data.blanks": False})
    assert len(drawn_out(focusjax.load(run, {"decode.raw": True}))) > 5
    assert drawn_out(focusjax.load(run)) == set()
    scores = [json.loads(cli("eval", run, "--json", f"decode.raw={raw}")) for raw in (True, False)]
    assert scores[0]["invented"] > scores[1]["invented"] + 20
    assert scores[0]["blank_rate"] == 0 < scores[1]["blank_rate"]


def test_a_drafted_sheet_has_blanks_which_the_model_fills(run, tmp_path, cli):
    cli("replies", "mine", run, "--out", draft := tmp_path / "draft.csv")
    rows = {row["text"] for row in csv.DictReader(draft.read_text("utf-8-sig").splitlines())}
    assert rows == {"We will ring ___ on ___.", "It goes to ___ today.", "We open at 8:30."}

    model = focusjax.load(run, sheet_of(tmp_path, ["text"], *([row] for row in rows)))
    said = [*turns("Can you ring me back?", "Yes."), *turns("Send it to 5 Fenwick Road.")]
    filled = "It goes to 5 Fenwick Road today."
    assert model.suggest(said)[0].text == filled
    assert "It goes to ___ today." in [reply.text for reply in model.suggest(turns("Send it."))]
    assert model.complete(said, "It g") == filled[4:]
    typed = "It goes to 9 Elm Street t"
    assert [reply.text for reply in model.suggest(said, prefix=typed)] == [f"{typed}oday."]
