"""Reading a pretrained model: its logits against transformers', and what is refused."""

import json
import shutil
from functools import partial

import huggingface_hub
import jax
import numpy as np
import pytest

from benchmarks.made_up import write_tokenizer
from focusjax import InputError
from focusjax.core import errors
from focusjax.models.base import FROZEN, Sizes, initial_params
from focusjax.models.lm import backbone as reading
from focusjax.models.lm import llama
from focusjax.models.lm.config import LMConfig
from focusjax.models.lm.model import LanguageFRG

STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILY = {
    "llama 3": ("Llama", {"rope_parameters": STRETCHED, "tie_word_embeddings": True}),
    "llama with biases": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", {"head_dim": 12}),
}


def model_of(folder, **settings):
    config = LMConfig(backbone=str(folder), **settings)
    return LanguageFRG.stages(config, Sizes(306, 6, 0, 20))[0].model


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY)
def test_logits_equal_those_of_transformers(name, tmp_path):
    torch = pytest.importorskip("torch", reason="the reference needs the pretrained extra")
    transformers = pytest.importorskip("transformers")
    kind, own = FAMILY[name]
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": 0}
    theirs = transformers.AutoModelForCausalLM.from_config(
        getattr(transformers, f"{kind}Config")(**sizes, **heads, **own)
    )
    torch.manual_seed(0)
    for weights in theirs.parameters():
        torch.nn.init.normal_(weights, std=0.4)
    theirs.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="20KB")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    write_tokenizer(tmp_path, 300)
    ids = np.random.default_rng(0).integers(300, size=(2, 40))

    def logits(model):
        return llama.logits(model.architecture, model.weights(), model.encode(ids + 6).states)

    model = model_of(tmp_path)
    params = initial_params(model, jax.random.key(0)) | {FROZEN: model.frozen(False).weights}
    ours = jax.jit(partial(model.apply, method=logits))({"params": params})
    np.testing.assert_allclose(ours, theirs(torch.tensor(ids)).logits.detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gpt2"}, "is of the type gpt2, which is not supported"),
        ({"quantization_config": {"bits": 4}}, "is quantized"),
        ({"rope_scaling": {"type": "yarn"}}, "rotary positions of the type yarn"),
        ({"num_hidden_layers": 4}, "cannot read the weights .*layers.3"),
        ({"intermediate_size": 50}, "not of the size that config.json gives"),
        ({"intermediate_size": 10**10}, r"need [\d.]+ GB, and the device has"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_refused(backbone, tmp_path, change, cause):
    folder = shutil.copytree(backbone, tmp_path / "copy")
    settings = json.loads((folder / "config.json").read_text()) | change
    (folder / "config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=cause):
        model_of(folder).frozen(True)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_or_missing_is_named(backbone, tmp_path, file):
    path = shutil.copytree(backbone, tmp_path / "copy") / file
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="cannot read"):
        model_of(path.parent).frozen(True)
    path.unlink()
    with pytest.raises(InputError, match=f"has no {file[:5]}"):
        model_of(path.parent).frozen(True)


def test_a_name_is_looked_up_on_the_hub_at_its_revision(backbone, monkeypatch):
    def download(name, revision, **_):
        if (name, revision) != ("some/model", "abc"):
            raise ConnectionError("no network")
        return str(backbone)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert model_of("some/model@abc").architecture == model_of(backbone).architecture
    with pytest.raises(InputError, match="could not be downloaded: no network; check"):
        model_of("some/model")


def test_the_missing_extra_is_named(backbone, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[lm\]'"):
        reading.read_architecture(str(backbone))
