"""What `model.backbone=auto` chooses. No backbone is downloaded."""

import pytest

import focusjax
from focusjax.corpus.examples import Example
from focusjax.runs import backbones
from focusjax.runs.run import Run

ENGLISH, CHINESE, GERMAN = "How long have you had it?", "你疼了多久了？", "Wie lange haben Sie das?"


@pytest.mark.parametrize(
    ("reply", "memory", "expected"),
    [
        (ENGLISH, None, "SmolLM2-360M"),
        (ENGLISH, 6e9, "SmolLM2-360M"),
        (ENGLISH, 12e9, "SmolLM2-1.7B"),
        (CHINESE, None, "Qwen3-0.6B-Base"),
        (GERMAN, 60e9, "Qwen3-1.7B-Base"),
    ],
)
def test_it_suits_the_language_and_the_device(reply, memory, expected, monkeypatch):
    monkeypatch.setattr(backbones, "for_cpu", lambda: memory is None)
    monkeypatch.setattr(backbones, "device_memory", lambda: memory)
    assert backbones.suitable_backbone([Example("", (), 0, (reply,))]).endswith(f"/{expected}")


@pytest.mark.slow
def test_a_chinese_corpus_gets_its_backbone_and_keeps_it(backbone, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "_FOR_ENGLISH", (str(tmp_path / "missing"),) * 2)
    monkeypatch.setattr(backbones, "_FOR_OTHER_LANGUAGES", (str(backbone),) * 2)
    posts = [{"post": f"我疼了{days}天", "responses": [CHINESE]} for days in range(20)]
    for steps in (1, 2):
        auto = settings | {"model.backbone": "auto", "train.max_steps": steps}
        run = focusjax.train("frg_lm", posts, tmp_path / "run", auto)
        assert Run.open(run).config.model.backbone == str(backbone)
        monkeypatch.setattr(backbones, "_FOR_OTHER_LANGUAGES", ("another/model",) * 2)
