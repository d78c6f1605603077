"""With tiny random models that are made here, so nothing is downloaded."""

import json
import sys

import numpy as np
import pytest

from focusjax.apps.torch_baselines.config import tuning_of
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from tests.helpers import assert_close, read_jsonl, write_jsonl

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from focusjax.apps.torch_baselines import finetune  # noqa: E402
from focusjax.apps.torch_baselines.bertscore import BERTScore  # noqa: E402
from focusjax.apps.torch_baselines.dialogue import open_dialogue_model  # noqa: E402

pytestmark = pytest.mark.slow

TEXT = ": guest host tea soup one or please here is your < > end"
WORDS = ["<end>", "<unk>", "<cls>", *TEXT.split()]
TURNS = (
    Turn("host", "tea or soup"),
    Turn("guest", "one tea please"),
    Turn("host", "here is your tea"),
)
EXAMPLES = [Example("a", TURNS, 2, ("here is your tea",)), Example("b", TURNS[1:], 1, ("soup",))]


def ids(text):
    return [WORDS.index(word) for word in text.split()]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    folder, size = tmp_path_factory.mktemp("models"), len(WORDS)
    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.BertProcessing(("<end>", 0), ("<cls>", 2))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", pad_token="<end>"
    )
    torch.manual_seed(0)
    ends = {"eos_token_id": 0, "pad_token_id": 0, "vocab_size": size}
    gpt = transformers.GPT2Config(
        n_embd=32, n_layer=2, n_head=4, initializer_range=0.2, bos_token_id=0, **ends
    )
    t5 = transformers.T5Config(
        d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0, **ends
    )
    bert = transformers.BertConfig(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, initializer_range=0.5, **ends
    )
    for name, network in {
        "gpt": transformers.GPT2LMHeadModel(gpt),
        "t5": transformers.T5ForConditionalGeneration(t5),
        "bert": transformers.BertModel(bert),
    }.items():
        network.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder


def opened(path, **settings):
    model = open_dialogue_model(str(path), tuning_of({"data.lead": "host", **settings}))
    model.network.eval()
    return model


def test_a_prompt_keeps_the_latest_tokens_and_no_text_gives_a_special_one(models):
    model = opened(models / "gpt", **{"data.max_source_length": 10})
    prompt, reply = model.pairs(EXAMPLES[0])[0]
    assert prompt.tokens == ids("soup <end> guest : one tea please <end> host :")
    assert prompt.by_lead == [True] * 2 + [False] * 6 + [True] * 2
    assert reply == ids("here is your tea <end>")
    assert model.encode("<end>") == ids("< end >")


@pytest.mark.parametrize("name", ["gpt", "t5"])
def test_the_loss_is_of_the_replies_alone_whatever_the_padding(models, name):
    model = opened(models / name)
    pairs, total = [pair for example in EXAMPLES for pair in model.pairs(example)], 0.0
    for (prompt, _), reply in pairs:
        inputs = prompt + reply if name == "gpt" else prompt
        labels = [-100] * len(prompt) + reply if name == "gpt" else reply
        total += (
            len(reply)
            * model.network(torch.tensor([inputs]), labels=torch.tensor([labels])).loss.item()
        )
    assert_close(model.loss(model.batch(pairs)).item(), total / 7)


def test_transfertransfo_adds_speakers_and_tells_the_true_reply_from_another(models):
    model = opened(models / "gpt", **{"model.recipe": "transfertransfo"})
    pairs = [pair for example in EXAMPLES for pair in model.pairs(example)]
    plain = opened(models / "gpt")
    assert_close(model.loss(model.batch(pairs)).item(), plain.loss(plain.batch(pairs)).item())

    table = model.network.get_input_embeddings().weight.data
    table[-3:] = torch.randn(3, 32)

    def score(prompt, reply):
        speakers = table[-3:][[int(own) for own in prompt.by_lead + [True] * len(reply)]]
        inputs = (table[prompt.tokens + reply] + speakers)[None]
        return (model.network.transformer(inputs_embeds=inputs)[0][0, -1] @ table[-1]).item()

    gaps = [score(a.prompt, b.reply) - score(*a) for a, b in (pairs, pairs[::-1])]
    language = model.loss(model.batch(pairs)).item()
    model.network.training = True  # and its layers' dropout stays off
    expected = 2 * language + np.logaddexp(0, gaps).mean()
    assert_close(model.loss(model.batch(pairs)).item(), expected, 1e-4)


def test_transfertransfos_classifier_takes_no_part_in_the_search(models):
    plain = opened(models / "gpt")
    model = opened(models / "gpt", **{"model.recipe": "transfertransfo"})
    model.network.get_input_embeddings().weight.data[-1] = 30 * torch.linspace(-1, 1, 32)
    prompts = list(map(plain.prompt, EXAMPLES))
    assert model.replies(prompts) == plain.replies(prompts)


@pytest.mark.parametrize(
    ("name", "recipe"), [("gpt", "plain"), ("t5", "plain"), ("gpt", "transfertransfo")]
)
def test_finetuning_learns_and_its_predictions_are_scored(
    models, tmp_path, cli, name, recipe, monkeypatch
):
    def record(number, dish):
        said = ("guest", f"one {dish} please"), ("host", f"here is your {dish}")
        return {"id": number, "turns": [{"speaker": s, "text": text} for s, text in said]}

    records = [record(number, ("tea", "soup")[number % 2]) for number in range(40)]
    data, out = write_jsonl(tmp_path / "cafe.jsonl", records), tmp_path / "out"
    settings = "data.lead=host train.max_steps=80 train.validate_every=40 data.max_target_length=6"
    command = ["finetune", models / name, "--data", data, "--out", out, *settings.split()]
    command += [
        f"model.recipe={recipe}",
        "optimizer.learning_rate=0.01",
        "optimizer.warmup_steps=5",
    ]

    def leave_a_note(
        _, arguments, state, control, on_save=finetune._KeepLatestAndBest.on_save, **__
    ):
        (out / f"checkpoints/checkpoint-{state.global_step}/notes.txt").write_text("mine")
        on_save(_, arguments, state, control)

    monkeypatch.setattr(finetune._KeepLatestAndBest, "on_save", leave_a_note)
    assert cli(*command) == ""
    assert [path.name for path in out.glob("checkpoints/*/*")] == ["notes.txt"] * 2
    report = json.loads(cli("compare", out, "--data", data, "--json", "--no-floors"))
    assert report["systems"][str(out)]["rougeL"]["value"] == 100

    first = read_jsonl(out / "predictions.jsonl")
    cli(*command)
    assert read_jsonl(out / "predictions.jsonl") == first and len(first[0]["candidates"]) == 3
    assert "a change of train.batch_size" in cli(*command, "train.batch_size=2", status=2)


def test_bertscore_matches_each_token_greedily_at_the_chosen_layer(models):
    network = transformers.BertModel.from_pretrained(models / "bert")

    def vectors(text):
        tokens = torch.tensor([ids(f"<cls> {text} <end>")])
        states = network(tokens, output_hidden_states=True).hidden_states[2][0].detach().numpy()
        return states / np.linalg.norm(states, axis=1, keepdims=True)

    reply, reference = "one tea", "here is your tea please"
    precision, recall = (
        100 * np.mean([max(x @ y for y in vectors(b)) for x in vectors(a)[1:-1]])
        for a, b in ((reply, reference), (reference, reply))
    )
    found = BERTScore(str(models / "bert"), 2)([(reply, reference), (reply, reply), ("", reply)])
    f1 = 2 / (1 / precision + 1 / recall)
    assert_close(np.array(found), np.array([[precision, recall, f1], [100] * 3, [0] * 3]))


def test_compare_takes_bertscore_against_the_nearest_reference(models, tmp_path, cli):
    data = write_jsonl(
        tmp_path / "d.jsonl", [{"id": 1, "post": "or", "responses": ["tea", "soup"]}]
    )
    replies = [{"text": ""}, {"text": "soup"}]
    file = write_jsonl(tmp_path / "p.jsonl", [{"id": 1, "candidates": replies}])
    command = "compare", file, "--data", data, "--json", "--score", "best3_bert_f1", "--bert-model"
    report = json.loads(cli(*command, f"{models / 'bert'}:2"))
    scores = report["systems"][str(file)]
    assert_close([scores[key]["value"] for key in ("bert_f1", "best3_bert_f1")], [0, 100])
    assert report["signature"].endswith("bert:2")
    assert "say which layer" in cli(*command, models / "bert", status=2)
    assert "cannot load the model" in cli(*command, f"{tmp_path}:2", status=2)


def test_without_the_extra_the_message_says_how_to_install_it(hearings, tmp_path, cli, monkeypatch):
    import focusjax.apps.torch_baselines

    for name in ("hub", "finetune"):
        monkeypatch.delitem(sys.modules, f"focusjax.apps.torch_baselines.{name}", raising=False)
        monkeypatch.delattr(focusjax.apps.torch_baselines, name, raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    message = cli("finetune", "gpt2", "--data", hearings, "--out", tmp_path, status=2)
    assert "needs transformers" in message and "pip install '.[pretrained]'" in message
