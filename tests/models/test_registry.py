"""Models and codecs of other packages. `tests/test_manual.py` runs the manual's own example."""

import importlib
import shutil
import sys

import jax
import pytest

import focusjax
from focusjax import InputError
from focusjax.models.conformance import check_interface
from focusjax.models.cvae.seq2seq import S2S, S2SConfig
from focusjax.models.frg.model import FRG
from focusjax.models.registry import model_class
from focusjax.tokens.codec import Codec
from tests.helpers import tiny_baseline


class Letters(Codec):
    """With fixed pieces and no tokenizer to store, as a pretrained one would be."""

    @classmethod
    def learn_pieces(cls, texts, config, room):
        return None, list(map(chr, range(32, 127)))

    def encode(self, texts):
        return {text: list(map(self.vocabulary.piece_ids.get, text, text)) for text in texts}

    def spell(self, piece):
        return piece


class SpellingConfig(S2SConfig):
    name: str = "spelling"
    codec = Letters


class Spelling(S2S):
    config_class = SpellingConfig


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "site/other-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Name: other\nVersion: 1.0\n")
    points = f"spelling = {__name__}:Spelling", "frg = os:sep", "lost = no_module:A", "odd = os:sep"
    (folder / "entry_points.txt").write_text("\n".join(["[focusjax.models]", *points]))
    monkeypatch.syspath_prepend(folder.parent)
    return folder


def test_a_package_cannot_replace_a_model_and_a_broken_one_is_named(package):
    assert model_class("frg") is FRG
    causes = {"lost": "No module named", "odd": "must extend", "none": "odd, spelling, not none"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            model_class(name)


@pytest.mark.parametrize(
    ("method", "field", "spoil", "cause"),
    [
        ("loss", "per_token", lambda _: {}, "term named bound"),
        (
            "loss",
            "per_token",
            lambda value: {"bound": value["bound"].mean()},
            r"\[batch\], .* not \[\]",
        ),
        ("start", "state", lambda value: jax.tree.map(lambda x: x[:, 0], value), "state of start"),
        ("step", "next_token", lambda value: value.logits, "NextToken.softmax"),
        ("step", "attention", lambda value: value[:, :, 0], "attention of step"),
    ],
)
def test_a_slip_in_the_interface_is_named(method, field, spoil, cause):
    def spoilt(self, *inputs):
        result = getattr(S2S, method)(self, *inputs)
        return result._replace(**{field: spoil(getattr(result, field))})

    sound = tiny_baseline("s2s")
    with pytest.raises(InputError, match=cause):
        check_interface(type("Spoilt", (S2S,), {method: spoilt})(sound.config, sound.sizes))


@pytest.mark.slow
def test_a_models_config_picks_its_codec(package, tmp_path, cli):
    config = {"like": "cvae_tiny", "model.name": "spelling", "train.max_steps": 80}
    pairs = [{"post": "Hi there", "responses": ["Oh, yes"]}]
    run = focusjax.train(config, {"train": pairs, "valid": pairs, "test": pairs}, tmp_path / "run")
    assert not (run / "tokenizer.model").exists()
    assert focusjax.load(run).suggest("Hi there")[0].text == "Oh, yes"
    assert focusjax.evaluate(run)["rougeL"] == 100
    cli("export", run, "--out", tmp_path / "shared")
    assert "| other 1.0 |" in (tmp_path / "shared/README.md").read_text("utf-8")

    shutil.rmtree(package)
    importlib.invalidate_caches()
    with pytest.raises(InputError, match=r"config\.yaml: model\.name must be .* install it$"):
        focusjax.load(run)


def test_a_stored_run_imports_no_class_that_its_user_has_not_named(frg_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('imported', 'w').close()\nfrom focusjax.models import FRG as Mine"
    (tmp_path / "stranger.py").write_text(code)
    run, name = shutil.copytree(frg_run, tmp_path / "run"), "stranger:Mine"
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("name: frg\n", f"name: {name}\n"))
    for attempt in (
        lambda: focusjax.load(run),
        lambda: focusjax.evaluate(run, overrides={"model.name": "frg"}),
        lambda: focusjax.train(config, tmp_path, tmp_path / "copy"),
        lambda: focusjax.train("frg_tiny", tmp_path, tmp_path / "next", {"train.start_from": run}),
    ):
        with pytest.raises(InputError, match=f"add model.name={name}"):
            attempt()
    assert not (tmp_path / "imported").exists()
    assert focusjax.load(run, {"model.name": name}).focuses == focusjax.load(frg_run).focuses
    assert (tmp_path / "imported").exists() and str(tmp_path) not in sys.path
