"""Checks the manual against the code, and runs its examples as a reader would type them."""

import io
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer

import focusjax
from focusjax.apps.cli.app import app
from focusjax.apps.torch_baselines.config import Tuning
from focusjax.core.settings import flatten
from focusjax.inference.selection import FreeSelection
from focusjax.runs.presets import PRESETS, load_config
from focusjax.search import constraints
from tests.helpers import ROOT, read_jsonl, run_python

pytestmark = pytest.mark.fits_confidence

PATHS = ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))
PAGES = {path.stem: path.read_text("utf-8") for path in PATHS}
MANUAL = "\n".join(text for name, text in PAGES.items() if name != "CHANGELOG")
KEYS = {key for name in PRESETS for key in flatten(load_config(name).model_dump())}
TURNS = [{"speaker": "customer", "text": "The brake of my tandem squeals."}]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def shell_lines(text):
    return "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()


def section(page, heading):
    return PAGES[page].split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_every_command_and_option_in_the_manual_exists():
    lines = [line for line in shell_lines(MANUAL) if line.startswith("focusjax ")]
    lines += re.findall(r"`(focusjax [^`]*)`", MANUAL)
    assert len(lines) > 50
    for line in lines:
        command = typer.main.get_command(app)
        words = line.split()[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for param in command.params for name in param.opts + param.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_every_key_is_explained_in_the_reference_or_in_a_preset():
    presets = "".join(path.read_text() for path in PRESETS.values())
    in_presets = {f"model.{key}" for key in re.findall(r"^  (\w+):.*# \S", presets, re.M)}
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", PAGES["reference"], re.M))
    assert KEYS - in_presets - set(re.findall(r"`([\w.]+)`", first_cells)) == set()


def test_every_key_in_the_manual_exists():
    pattern = r"(?<![\w/.])(?:model|data|optimizer|train|decode)\.[a-z_.\d]*[a-z\d]"
    named = set(re.findall(pattern, re.sub(r"```python\n.*?```", "", MANUAL, flags=re.S)))
    files = {name for name in named if name.endswith((".md", ".py", ".pk", ".safetensors"))}
    assert named - files - KEYS - set(flatten(Tuning().model_dump())) == set()


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[path.stem]):
        target = (path.parent / name).resolve() if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_code_is_where_the_manual_says():
    places = re.findall(r"`(\w+/[\w/]+\.py)`(?:: ((?:`\w+`(?:, )?)+))?", MANUAL)
    places += [(file, name) for name, file in re.findall(r"`(\w+)` in \[`(.*?)`", PAGES["README"])]
    assert len(places) > 40
    for file, names in places:
        (path,) = (ROOT if file.startswith("tests/") else ROOT / "focusjax").glob(f"**/{file}")
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def|class) {name}\b", path.read_text("utf-8")), (file, name)


def test_the_version_is_shown(cli):
    assert re.fullmatch(r"focusjax [\d.]+ \(JAX [\d.]+, Flax [\d.]+\)\n", cli("--version"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The pages share it, so that only the first of them trains `runs/repairs`."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture
def follow(folder, cli, capsys, monkeypatch):
    """Runs a text's commands and then its Python, and returns all that they print.

    Only a server gets a process of its own, so that the rest share their imports and programs.
    """
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def shell(line):
        return subprocess.check_output(["bash", "-c", line], text=True, stdin=subprocess.DEVNULL)

    def follow(text):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        shown = ""
        with ExitStack() as servers:
            for line in shell_lines(text.replace("8000", port)):
                piped, _, command = line.rpartition(" | ")
                if line.startswith("focusjax serve"):
                    server = subprocess.Popen(shlex.split(line), stdout=subprocess.PIPE, text=True)
                    servers.enter_context(server)
                    servers.callback(server.terminate)
                    assert server.stdout.readline() == f"serving at http://127.0.0.1:{port}\n"
                elif command.startswith("focusjax "):
                    monkeypatch.setattr(sys, "stdin", io.StringIO(shell(piped)))
                    shown += cli(*shlex.split(command)[1:])
                elif not line.startswith(
                    ("make ", "pip ", "python3 ", "source ")
                ):  # CI runs these.
                    shown += shell(line)
        exec("".join(blocks(text, "python")), {"__name__": "example"})
        return shown + capsys.readouterr().out

    return follow


@pytest.fixture
def repairs_run(follow, folder):
    follow(section("tutorial", "3. Train"))
    return folder / "runs/repairs"


@pytest.mark.slow
def test_the_readmes_examples_run(follow):
    assert re.search(r"^Fault \w.*\?$", follow(section("README", "Start")), re.M)


@pytest.mark.slow
def test_the_tutorial_runs(follow, folder):
    shown = follow(PAGES["tutorial"])
    assert re.search(r"1\. \[Price \d+%\] .*euros", shown) and '"attention":[' in shown
    assert "<svg" in (folder / "runs/repairs.html").read_text("utf-8")
    assert read_jsonl(folder / "runs/choices.jsonl")[-1]["turns"][1]["text"] == "Since when?"
    assert "too few to" in shown
    assert (folder / "runs/repairs_shared/model.safetensors").exists()


@pytest.mark.slow
def test_the_examples_of_approved_replies_and_completion_run(follow, repairs_run):
    *chat, suggestion, completion = follow(PAGES["suggesting"]).splitlines()
    assert "replies.csv" in "".join(chat)
    assert suggestion.startswith("When was the") and completion.startswith("s")


@pytest.mark.slow
def test_the_python_example_runs(follow, repairs_run):
    rouge, *suggestions, scores = follow(PAGES["reference"]).splitlines()
    fluent, shuffled = json.loads(scores)
    assert float(rouge) > 50 and len(suggestions) == 3 and fluent > shuffled + 10


@pytest.mark.slow
def test_the_added_constraint_bans_question_marks(repairs_run, monkeypatch):
    definition, addition = blocks(section("developing", "Adding a constraint"), "python")
    names = dict(vars(constraints))
    exec(definition, names)
    usual = FreeSelection.constraints

    def with_addition(selection, focus):
        chosen = list(usual(selection, focus))
        exec(addition, names | {"codec": selection._prepared.codec, "constraints": chosen})
        return tuple(chosen)

    model = focusjax.load(repairs_run)
    assert "?" in model.suggest(TURNS)[0].text
    monkeypatch.setattr(FreeSelection, "constraints", with_addition)
    replies = model.suggest(TURNS)
    assert replies and not any("?" in reply.text for reply in replies)


@pytest.mark.slow
def test_the_added_model_trains_evaluates_and_serves(follow, tmp_path, monkeypatch):
    text = section("developing", "Adding a model")
    (tmp_path / "pooled.py").write_text(blocks(text, "python")[0])
    (tmp_path / "pyproject.toml").write_text(blocks(text, "toml")[0])
    run_python("-m", "pip", "install", "--quiet", "--target", tmp_path / "site", tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    shown = follow(text)
    ours, _, constant, _ = map(float, re.search(r"^ +ROUGE-L +(.*)", shown, re.M)[1].split())
    assert ours > constant
    candidates = json.loads(shown.splitlines()[-1])["candidates"]
    assert len({candidate["text"] for candidate in candidates}) == 3


@pytest.mark.slow
def test_the_swapped_attention_trains_and_is_compared(follow, folder, repairs_run):
    text = section("developing", "Changing a paper's model")
    (folder / "averaged.py").write_text(blocks(text, "python")[0])
    assert len(blocks(text, "python")[0].splitlines() + shell_lines(text)) < 40
    shown = follow(text)
    assert re.search(r"averaged.*\d\.\d", shown)
    with pytest.raises(focusjax.InputError, match="name=averaged:AveragedFRG"):
        focusjax.load(folder / "runs/averaged")


@pytest.mark.slow
def test_the_layers_examples_run_and_pass_their_own_checks(follow):
    assert "assert_allclose" in PAGES["layers"]
    follow(PAGES["layers"])
