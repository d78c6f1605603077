import pytest

from focusjax import InputError
from focusjax.core.settings import flatten
from focusjax.models.registry import MODELS
from focusjax.runs.presets import PRESETS, load_config


def test_every_preset_loads_and_every_model_has_one():
    assert {load_config(name).model.name for name in PRESETS} == set(MODELS)


@pytest.mark.parametrize(("preset", "like"), [("tas2s", "frg"), ("marm", "cvae")])
def test_a_baseline_has_the_settings_of_its_papers_model(preset, like):
    ours, base = (flatten(load_config(f"{name}_small").model_dump()) for name in (preset, like))
    assert [key for key in ours if ours[key] != base.get(key, ours[key])] == ["model.name"]


def test_overrides_must_be_a_mapping():
    with pytest.raises(InputError, match="must be a mapping"):
        load_config("frg_tiny", ["seed=1"])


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
        ("like: frg_huge", "like: frg_huge is no preset"),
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
