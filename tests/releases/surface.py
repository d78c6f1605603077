"""What programs rely on, as one fact a line. A later version may add facts, and may drop none."""

import inspect
import json
import shutil
from enum import Enum

import jax
import typer
from flax.traverse_util import flatten_dict

import focusjax
from focusjax.apps.cli.app import app
from focusjax.apps.grid.plan import GRIDS
from focusjax.apps.torch_baselines.config import Tuning
from focusjax.apps.web.api import make_app
from focusjax.core.settings import flatten
from focusjax.models.base import Sizes, initial_params
from focusjax.models.registry import MODELS
from focusjax.runs.presets import PRESETS, build_config, load_config
from focusjax.runs.run import Run


def _parameters(name, function):
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        where = "by name" if own.kind is own.KEYWORD_ONLY else f"at {place}"
        default = "" if own.default is own.empty else f" = {own.default!r}"
        yield f"{name}({own.name}{default}) {where}"


def python_names():
    for name in focusjax.__all__:
        value = getattr(focusjax, name)
        yield name
        if inspect.isfunction(value):
            yield from _parameters(name, value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
    for name in focusjax.layers.__all__:
        yield from _parameters(f"layers.{name}", getattr(focusjax.layers, name))
    yield from (f"models.{name}" for name in focusjax.models.__all__)
    yield from (f"Candidate.{name}" for name in focusjax.Candidate.model_fields)
    for name, member in vars(focusjax.Suggester).items():
        if not name.startswith("_"):
            yield f"Suggester.{name}"
            if inspect.isfunction(member):
                yield from _parameters(f"Suggester.{name}", member)


def commands(command=None, name="focusjax"):
    command = command or typer.main.get_command(app)
    yield name
    arguments = [own for own in command.params if not own.opts[0].startswith("-")]
    for own in command.params:
        words = [f"argument {arguments.index(own)}"] if own in arguments else own.opts
        yield from (f"{name} {word}" for word in (*words, *own.secondary_opts))
        if isinstance(own.default, Enum):
            yield from (f"{name} {words[0]} {choice}" for choice in type(own.default))
        if own.default not in (None, "", ()):
            yield f"{name} {words[0]} is {own.default} by default"
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def keys():
    sections = {name: build_config({"model.name": name}) for name in MODELS}
    for name, section in (sections | {"finetune": Tuning()}).items():
        for key, default in flatten(section.model_dump()).items():
            owner = name if name == "finetune" or key.startswith("model.") else "train"
            yield f"{owner} {key}={default}"


def presets():
    yield from (f"grid {name}" for name in GRIDS)
    for name in PRESETS:
        config = load_config(name)
        if hasattr(config.model, "backbone"):  # whose shapes would need the network
            yield f"{name} {config.model.backbone}"
            continue
        sizes = Sizes(config.data.vocab_size, 8, 7, config.data.max_turns)
        for stage in MODELS[config.model.name].stages(config.model, sizes):
            shapes = jax.eval_shape(lambda s=stage: initial_params(s.model, jax.random.key(0)))
            for path, leaf in flatten_dict(shapes, sep="/").items():
                yield f"{name} {stage.name} {path} {leaf.shape}"


def routes(run):
    api = make_app(Run.open(run), 3, None, None)
    for route in api.routes:
        yield from (f"{method} {route.path}" for method in getattr(route, "methods", ["GET"]))
    described = api.openapi()
    schemas = described["components"]["schemas"]

    def fields(schema, path):
        schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        for name, inner in schema.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from fields(inner, f"{path}.{name}")
        for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
            yield from fields(inner, path)

    for path, methods in described["paths"].items():
        for own in methods.values():
            for part, body in ({"request": own.get("requestBody", {})} | own["responses"]).items():
                for content in body.get("content", {}).values():
                    yield from fields(content["schema"], f"{path} {part}")


def _fields(value, path):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from _fields(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(inner, path)


def json_fields(cli):
    """In a folder that holds a release's files, with its runs unpacked."""
    shutil.copytree("frg", "scored")
    quick = "train.batch_size=2 decode.batch_size=1 decode.beam_size=1"
    for name, line in {
        "eval": "eval scored --data data --json",
        "score": "score --predictions scored/predictions.jsonl --data data --json",
        "compare": "compare scored --data data --by focus --examples 1 --json",
        "generate": "generate scored --input data/test.jsonl",
        "data inspect": "data inspect data --json",
        "focuses show": "focuses show scored --data data --json",
        "ratings read": "ratings read ratings ratings/first.csv ratings/second.csv --json",
        "bench": f"bench s2s/config.yaml --json {quick}",
    }.items():
        yield from _fields(json.loads(cli(*line.split()).splitlines()[0]), name)
