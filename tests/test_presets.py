import re

import pytest

from focusjax import InputError
from focusjax.models import MODELS
from focusjax.presets import PRESETS, flatten, load_config
from tests.helpers import ROOT


def test_the_presets_load():
    names = {f"{model}_{size}" for model in ("frg", "cvae") for size in ("tiny", "small", "paper")}
    names.add("joint_small")
    assert set(PRESETS) == names
    assert {load_config(name).model.name for name in names} == set(MODELS)


def test_each_key_reads_its_value_by_its_own_type(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("model: {name: frg}\noptimizer:\n  learning_rate: 1e-3\n")
    config = load_config(
        path, {"data.lead": "no", "model.ranker": "no", "train": {"patience": None}}
    )
    assert (config.optimizer.learning_rate, config.train.patience) == (0.001, None)
    assert (config.data.lead, config.model.ranker) == ("no", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "neither a YAML file nor a preset"),
        ("model: [", "not valid YAML.*line 1"),
        ("- frg", "must hold keys and values"),
        ("model: {name: frg, latent_size: 3}", "unknown key model.latent_size"),
        ("model: {name: frg, dropout: .nan}", "model.dropout=nan"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    if text:
        (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "mine.yaml")


@pytest.mark.parametrize("preset", ["frg_paper", "cvae_paper"])
def test_every_key_is_documented(preset):
    keys = flatten(load_config(preset).model_dump())
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    own = {f"model.{key}" for key in re.findall(r"^  (\w+):", PRESETS[preset].read_text(), re.M)}
    assert [key for key in keys if key not in own and f"`{key}`" not in page] == []
