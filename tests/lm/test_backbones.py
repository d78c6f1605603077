"""Reading a pretrained model: its logits against transformers', and what is refused."""

import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from benchmarks.made_up import write_tokenizer
from focusjax import InputError
from focusjax.core import errors
from focusjax.models.base import Sizes, initial_params, parameter_count
from focusjax.models.lm import backbone as reading
from focusjax.models.lm import placement
from focusjax.models.lm.codec import LEGACY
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


def copy_of(backbone, tmp_path, settings=None, tensors=None):
    folder = shutil.copytree(backbone, tmp_path / "copy")
    config, weights = folder / "config.json", folder / "model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | (settings or {})))
    save_file(load_file(weights) | (tensors or {}), weights)
    return folder


def model_of(folder, codec_version=None, **settings):
    config = LMConfig(backbone=str(folder), precision="float32", **settings)
    return LanguageFRG.stages(config, Sizes(306, 6, 0, 20, codec_version))[0].model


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
    if name == "llama 3":  # Its files contradict each other, and transformers decides.
        head = {"lm_head.weight": np.random.default_rng(1).normal(size=(300, 32)).astype("f")}
        save_file(head, tmp_path / "model-head.safetensors")
        save_file({"model.norm.weight": np.zeros(32, "f")}, tmp_path / "model-stale.safetensors")
        index, config = tmp_path / "model.safetensors.index.json", tmp_path / "config.json"
        listed = json.loads(index.read_text())
        listed["weight_map"]["lm_head.weight"] = "model-head.safetensors"
        index.write_text(json.dumps(listed))
        scaling = {"rope_scaling": STRETCHED | {"factor": 2.0}}
        config.write_text(json.dumps(json.loads(config.read_text()) | scaling))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    write_tokenizer(tmp_path, 300)
    ids = np.random.default_rng(0).integers(300, size=(2, 40))

    def logits(model):
        return model.tuned().ends.logits(model.encode(ids + 6).trunk.states)

    model = model_of(tmp_path)
    variables = {
        "params": initial_params(model, jax.random.key(0)),
        "backbone": model.load_backbone(False).weights,
    }
    ours = jax.jit(partial(model.apply, method=logits))(variables)
    np.testing.assert_allclose(ours, theirs(torch.tensor(ids)).logits.detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gpt2"}, "is of the type gpt2, which is not supported"),
        ({"quantization_config": {"bits": 4}}, "is quantized"),
        ({"rope_scaling": {"type": "yarn"}}, "rotary positions of the type yarn"),
        ({"rope_parameters": {"full_attention": {}}}, "rotary positions for each type of layer"),
        ({"partial_rotary_factor": 0.5}, "rotates only part of each head"),
        ({"layer_types": ["sliding_attention"] * 3}, "has layers of the types"),
        ({"is_causal": False}, "attends in both directions"),
        ({"transformers_weights": "new.safetensors"}, "keeps its weights in new.safetensors"),
        ({"bos_token_id": 500}, "uses tokens outside the 500"),
        ({"vocab_size": 400}, "uses tokens outside the 400"),
        ({"num_hidden_layers": 4}, "cannot read the weights .*layers.3"),
        ({"intermediate_size": 50}, "not of the size that config.json gives"),
        ({"intermediate_size": 10**10}, r"need [\d.]+ GB, and the device has"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_refused(backbone, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        model_of(copy_of(backbone, tmp_path, change)).load_backbone(True)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"model.layers.0.self_attn.q_proj.bias": np.ones(32)}, "q_proj.bias without a place"),
        ({"model.norm.weight": np.ones(32, np.int8)}, "is quantized"),
    ],
)
def test_weights_that_would_be_misread_are_refused(backbone, tmp_path, tensors, cause):
    with pytest.raises(InputError, match=cause):
        model_of(copy_of(backbone, tmp_path, tensors=tensors)).load_backbone(True)


def test_an_adapter_beside_the_weights_is_refused(backbone, tmp_path):
    (copy_of(backbone, tmp_path) / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="has an adapter that is not merged"):
        model_of(tmp_path / "copy")


def test_a_separate_head_is_read_though_the_config_ties_it(backbone, tmp_path):
    head = np.ones((500, 32), np.float32)
    folder = copy_of(backbone, tmp_path, tensors={"lm_head.weight": head})
    model = model_of(folder, tune="all")
    variables = {
        "params": initial_params(model, jax.random.key(0)),
        "backbone": model.load_backbone(False).weights,
    }
    np.testing.assert_array_equal(
        model.apply(variables, method="tuned").ends.weights["output"], head
    )
    assert "output" not in model_of(folder, LEGACY).load_backbone(False).weights["weights"]


def test_only_the_shards_of_the_index_are_read(backbone, tmp_path):
    folder = copy_of(backbone, tmp_path)
    tensors = load_file(
        shard := (folder / "model.safetensors").rename(folder / "model-a.safetensors")
    )
    alone = model_of(folder).load_backbone(False)
    save_file({"model.norm.weight": np.zeros(32, np.float32)}, folder / "model-b.safetensors")
    with pytest.raises(InputError, match=r"in both model-a.* and model-b.*; remove the stale"):
        model_of(folder).load_backbone(False)
    index = {"weight_map": dict.fromkeys(tensors, shard.name)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    indexed = model_of(folder).load_backbone(False)
    np.testing.assert_array_equal(indexed.weights["weights"]["norm"], tensors["model.norm.weight"])
    assert indexed.checksum == alone.checksum
    assert not model_of(folder, LEGACY).load_backbone(False).weights["weights"]["norm"].any()


def test_rope_scaling_goes_before_rope_parameters(backbone, tmp_path):
    both = {"rope_scaling": {"type": "linear", "factor": 4}, "rope_parameters": {"type": "default"}}
    folder = copy_of(backbone, tmp_path, both)
    assert model_of(folder).architecture.rope_frequencies[0] == 0.25
    assert model_of(folder, LEGACY).architecture.rope_frequencies[0] == 1


def test_weights_may_not_fill_the_memory(backbone, monkeypatch):
    model = model_of(backbone)
    needed = 4 * parameter_count(model.architecture.shapes())
    monkeypatch.setattr(placement, "device_memory", lambda: needed / 0.9)
    with pytest.raises(InputError, match="of which they may take 85%"):
        model.load_backbone(False)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_or_missing_is_named(backbone, tmp_path, file):
    path = shutil.copytree(backbone, tmp_path / "copy") / file
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="cannot read"):
        model_of(path.parent).load_backbone(True)
    path.unlink()
    with pytest.raises(InputError, match=f"has no {file[:5]}"):
        model_of(path.parent).load_backbone(True)


def test_the_missing_extra_is_named(backbone, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[lm\]'"):
        reading.read_architecture(str(backbone))
