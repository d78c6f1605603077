import pytest

from benchmarks.made_up import TINY_LLAMA, write_backbone
from tests.helpers import read_jsonl, train_whole


@pytest.fixture(scope="session")
def backbone(tmp_path_factory, hearings):
    turns = [turn for own in read_jsonl(hearings / "train.jsonl") for turn in own["turns"]]
    texts = [f"{turn['speaker']}: {turn['text']}\n" for turn in turns]
    return write_backbone(tmp_path_factory.mktemp("backbone"), TINY_LLAMA, texts, like_qwen=True)


@pytest.fixture(scope="session")
def settings(backbone):
    return {
        "model.backbone": str(backbone),
        "model.adapted_layers": 2,
        "model.precision": "float32",
        "data.max_source_length": 300,
        "optimizer.learning_rate": 0.02,
        "optimizer.averaging": 0.5,
        "train.batch_size": 2,
        "train.buckets": 1,
        "train.max_steps": 80,
    }


@pytest.fixture(scope="session")
def lm_run(tmp_path_factory, hearings, settings):
    return train_whole("frg_lm", hearings, tmp_path_factory.mktemp("lm"), settings)
