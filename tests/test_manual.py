"""The docs against the code, and their commands as a reader would type them."""

import json
import os
import re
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
from focusjax.evaluation.score_names import LABELS
from focusjax.runs.presets import PRESETS, load_config
from tests.helpers import ROOT, read_jsonl, run_python

PAGES = {path: path.read_text("utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
KEYS = {key for name in PRESETS for key in flatten(load_config(name).model_dump())}
TUNING_KEYS = set(flatten(Tuning().model_dump()))


def page(name):
    return PAGES[ROOT / name]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def first_cells(name):
    """The code that begins each row of a page's tables."""
    cells = re.findall(r"^\| (.*?) \|", page(name), re.M)
    return {word for cell in cells for word in re.findall(r"`([\w./]+)", cell)}


def commands(command, name):
    """Each with its options. Of --floors and --no-floors, the second."""
    options = (own.secondary_opts or own.opts for own in command.params)
    if name == "focusjax" or not hasattr(command, "commands"):
        yield name, {names[0] for names in options if names[0].startswith("--")}
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def test_every_command_and_option_is_listed():
    rows = re.findall(r"^\| `(focusjax[a-z -]*).*?` \|(.*?)\|", page("docs/commands.md"), re.M)
    listed = {name.strip(): set(re.findall(r"`(.*?)`", options)) for name, options in rows}
    assert listed == dict(commands(typer.main.get_command(app), "focusjax"))


def test_every_key_is_documented():
    """A model's own keys are explained by a comment in a preset, and the others in a table."""
    presets = "".join(path.read_text() for path in PRESETS.values())
    explained = {f"model.{key}" for key in re.findall(r"^  (\w+):.*# \S", presets, re.M)}
    assert KEYS - explained - first_cells("docs/configuration.md") == set()
    assert TUNING_KEYS - KEYS - first_cells("docs/baselines.md") == set()


def test_every_key_in_the_docs_exists():
    pattern = r"(?<![\w/.])(?:model|data|optimizer|train|decode)\.[a-z_.\d]*[a-z\d]"
    named = {key for text in PAGES.values() for key in re.findall(pattern, text)}
    files_and_methods = {
        "data.md",
        "train.py",
        "train.pk",
        "train.lock",
        "model.suggest",
        "model.score",
        "model.complete",
        "model.py",
        "model.safetensors",
        "model.size",
    }
    assert named - KEYS - TUNING_KEYS == files_and_methods


def test_every_score_and_public_name_is_documented():
    assert {key.removeprefix("best3_") for key in LABELS} - first_cells("docs/metrics.md") == set()
    methods = {f"Suggester.{name}" for name in vars(focusjax.Suggester) if name[0] != "_"}
    assert {*focusjax.__all__, *methods} - first_cells("docs/python.md") == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / name).resolve() if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both pages train the same run, which the second finds finished."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


def type_in(name, folder):
    """All that a page's commands print. CI itself runs make and pip."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"cwd": folder, "text": True, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    shell["env"], shown = os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"}, ""
    script = "".join(blocks(name, "sh")).replace("\\\n", "").replace("8000", port)
    with ExitStack() as servers:
        for line in script.splitlines():
            if line.startswith("focusjax serve"):
                server = subprocess.Popen(["bash", "-c", f"exec {line}"], **shell)
                servers.enter_context(server)
                servers.callback(server.terminate)
                assert server.stdout.readline() == f"serving at http://127.0.0.1:{port}\n"
            elif not line.startswith(("make ", "pip ", "source ")):
                shown += subprocess.run(["bash", "-c", line], check=True, **shell).stdout
    code = "".join(blocks(name, "python"))
    shown += subprocess.run([sys.executable, "-c", code], check=True, **shell).stdout
    return shown


@pytest.mark.slow
def test_the_readmes_commands_run(folder):
    assert re.search(r"^Fault \w.*\?$", type_in("README.md", folder), re.M)
    assert "<svg" in (folder / "runs/repairs.html").read_text("utf-8")


@pytest.mark.slow
def test_the_tutorials_commands_run(folder):
    shown = type_in("docs/tutorial.md", folder)
    assert re.search(r"1\. \[Price \d+%\] .*euros", shown) and '"attention":[' in shown
    assert read_jsonl(folder / "data/repairs/train.jsonl")[-1]["turns"][1]["text"] == "Since when?"


@pytest.mark.slow
def test_the_python_pages_example_runs(folder):
    rouge, *suggestions, scores = type_in("docs/python.md", folder).splitlines()
    fluent, shuffled = json.loads(scores)
    assert float(rouge) > 50 and len(suggestions) == 3 and fluent > shuffled + 10


@pytest.mark.slow
def test_the_model_of_another_package_trains_evaluates_and_serves(folder, tmp_path, monkeypatch):
    name = "docs/adding_a_model.md"
    (tmp_path / "pooled.py").write_text(blocks(name, "python")[0])
    (tmp_path / "pyproject.toml").write_text(blocks(name, "toml")[0])
    run_python("-m", "pip", "install", "--quiet", "--target", tmp_path / "site", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    shown = type_in(name, folder)
    ours, _, constant, _ = map(float, re.search(r"^ +ROUGE-L +(.*)", shown, re.M)[1].split())
    assert ours > constant
    assert len({own["text"] for own in json.loads(shown.splitlines()[-1])["candidates"]}) == 3


def test_the_layers_page_lists_each_layer_and_its_code_runs():
    assert [
        name for name in focusjax.layers.__all__ if f"`{name}" not in page("docs/layers.md")
    ] == []
    run_python("-c", "".join(blocks("docs/layers.md", "python")))


def test_the_version_is_shown(cli):
    assert re.fullmatch(r"focusjax [\d.]+ \(JAX [\d.]+, Flax [\d.]+\)\n", cli("--version"))


def test_each_equation_is_where_the_manual_says():
    places = re.findall(r"`([\w/]+\.py)`: ((?:`\w+`(?:, )?)+)", page("docs/models.md"))
    assert len(places) > 20
    for file, names in places:
        source = (ROOT / "focusjax" / file).read_text("utf-8")
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def|class) {name}\b", source), (file, name)
