"""The commands that use a run: `eval`, `generate`, `chat`, `serve`, `report` and `export`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from focusjax.apps.cli.options import (
    Floors,
    Json,
    RunData,
    RunFolder,
    Settings,
    Split,
    SplitOption,
    overrides_of,
)
from focusjax.apps.cli.process import use_compilation_cache
from focusjax.core.console import console
from focusjax.core.errors import require_extra

Top = Annotated[int, typer.Option(min=1, max=100, help="The number of suggestions.")]
RecordTo = Annotated[
    Path | None,
    typer.Option(metavar="FILE.jsonl", help="Append the chosen replies here, as training data."),
]


def evaluate(
    run: RunFolder,
    settings: Settings = None,
    data: RunData = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Predict every example of a split, write predictions.jsonl and score it."""
    from focusjax.apps.cli.output import print_json, print_report
    from focusjax.evaluation.evaluate import evaluate

    use_compilation_cache()
    report = evaluate(run, data, split.value, overrides_of(settings), floors=floors)
    (print_json if json else print_report)(report)


def generate(
    run: RunFolder,
    input_file: Annotated[Path, typer.Option("--input", help="The inputs to answer.")],
    settings: Settings = None,
    top: Annotated[int, typer.Option(help="The number of replies for each record.")] = 3,
    focus: Annotated[str | None, typer.Option(help="Write every reply for this focus.")] = None,
    dwell_on: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="A word of the input to attend to. May be repeated."),
    ] = None,
) -> None:
    """Answer each input record with one line of JSON."""
    from focusjax.core.candidates import Prediction
    from focusjax.corpus.examples import read_prompts
    from focusjax.inference.responder import Request, Responder
    from focusjax.runs.run import Run

    # The corpus's encoding says nothing of this file's, and a wrong one can misread in silence.
    reading = {"data.encoding": "utf-8", "data.leave_out": None}
    opened = Run.open_for_decoding(run, reading | overrides_of(settings))
    prompts = read_prompts(input_file, opened.config.data)
    use_compilation_cache()
    responder = Responder(opened)
    if responder.sheet:
        console.print(str(responder.sheet))
    results = responder.respond(
        Request(example, top, focus, dwell_on or (), record.prefix) for record, example in prompts
    )
    for (record, _), candidates in zip(prompts, results, strict=True):
        typer.echo(Prediction(id=record.id, candidates=candidates).model_dump_json().encode())


def chat(run: RunFolder, settings: Settings = None, top: Top = 3, record: RecordTo = None) -> None:
    """Type the other speakers' turns, and take, edit or replace the suggested replies."""
    from focusjax.apps.cli.chat import Chat
    from focusjax.corpus.choices import Choices
    from focusjax.runs.run import Run

    use_compilation_cache()
    opened = Run.open_for_decoding(run, overrides_of(settings))
    Chat(opened, top, Choices(record, opened.config.data.lead) if record else None).run()


def serve(
    run: RunFolder,
    settings: Settings = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="FOCUSJAX_TOKEN", help="A secret that clients must send.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="ORIGIN", help="A site whose pages may call it. May be repeated."),
    ] = None,
    top: Top = 3,
    record: RecordTo = None,
) -> None:
    """Serve the suggestions as a page, a JSON API, and in OpenAI's chat protocol.

    If RUN is a link, the server follows it to another run without a restart.
    """
    require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    from focusjax.apps.web.server import serve

    use_compilation_cache()
    if token is None:  # Typer takes an empty variable for none, but whoever set it wanted a token.
        token = os.getenv("FOCUSJAX_TOKEN")
    serve(run, overrides_of(settings), top, record, (host, port), token, allow_origin or ())


def report(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    settings: Settings = None,
    data: RunData = None,
    split: SplitOption = Split.test,
    choices: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Also say how often suggestions were taken."),
    ] = None,
) -> None:
    """Write one HTML file with a run's curves, scores, attention and sample replies."""
    from focusjax.apps.report.page import write_report

    use_compilation_cache()
    write_report(run, out, data, split.value, overrides_of(settings), choices)


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option(help="The new folder.")],
    settings: Settings = None,
    data: RunData = None,
    split: SplitOption = Split.test,
) -> None:
    """Write a folder to share: the best weights as safetensors, and a model card with scores."""
    from focusjax.apps.export import export

    use_compilation_cache()
    export(run, out, data, split.value, overrides_of(settings))
