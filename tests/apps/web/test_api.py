import gc
import json
import resource
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import httpx
import jax
import pytest

import focusjax
from focusjax.apps.cli.app import main
from focusjax.core.config import Reading
from focusjax.corpus.choices import Choices
from focusjax.corpus.examples import examples_of
from focusjax.corpus.records import Turn
from focusjax.corpus.splits import load_corpus
from focusjax.inference.encoder_decoder import EncoderDecoderEngine
from focusjax.inference.responder import Responder
from focusjax.inference.selection import Selection
from tests.apps.web.serving import serving
from tests.helpers import read_jsonl

TURNS = [
    {"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."},
    {"speaker": "judge", "text": "Did Kamo receive it?"},
    {"speaker": "defendant", "text": "Yes, 利息 too."},
]
JSON = {"Content-Type": "application/json"}
THREADS = EncoderDecoderEngine.capacity.threads


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return tmp_path_factory.mktemp("choices") / "chosen.jsonl"


@pytest.fixture(scope="module")
def client(frg_run, record):
    with (
        serving(frg_run, record) as address,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):
        yield client


@pytest.mark.slow
def test_no_request_compiles(client):
    """It comes first, since another test's requests would hide a missing warm-up."""
    compiled = []

    def listen(event, *_, **__):
        compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for asked in ({"top": 1}, {"focus": "Closing", "top": 2}, {"dwell_on": ["Yes"]}):
            for turns in (TURNS[2:], TURNS * 40):
                answer = client.post("/api/suggest", json={"turns": turns, **asked}).json()
                assert len(answer["candidates"]) == asked.get("top", 3)
        client.post("/api/complete", json={"turns": TURNS, "prefix": "Did"}).raise_for_status()
        assert compiled == []
        jax.jit(lambda x: x)(0)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    "asked", [{}, {"focus": "interest", "dwell_on": ["kamo"]}, {"prefix": "Did 鑫 re"}]
)
def test_the_api_gives_the_librarys_suggestions(client, frg_run, asked):
    answer = client.post("/api/suggest", json={"turns": TURNS, **asked}).json()
    expected = focusjax.load(frg_run).suggest(TURNS, **asked)
    for own, other in zip(answer["candidates"], expected, strict=True):
        assert {key: own[key] for key in dict(other)} == pytest.approx(dict(other), abs=1e-4)
        assert "".join(word["text"] for word in own["words"]).split() == other.text.split()
        assert len(own["attention"]) == len(answer["input"])
        assert sum(own["attention"]) == pytest.approx(1, abs=0.01)
    assert answer["values"] == ["4700", "Kamo"][::-1]
    read = "".join(word["text"] for word in answer["input"] if not word["is_mark"])
    assert read.strip() == " ".join(turn["text"] for turn in TURNS)


def test_attention_is_traced_only_for_a_client_that_wants_it(client):
    traced, plain = (
        client.post("/api/suggest", json={"turns": TURNS, "explain": explain}).json()["candidates"]
        for explain in (True, False)
    )
    assert [own["text"] for own in plain] == [own["text"] for own in traced]
    assert all(own["attention"] for own in traced) and not any(own["attention"] for own in plain)


def test_suggestions_are_streamed_as_they_are_ready(client, monkeypatch):
    def lines(**more):
        asked = {"json": {"turns": TURNS} | more, "headers": {"Accept": "application/x-ndjson"}}
        return client.post("/api/suggest", **asked)

    take, rounds = Selection.take, []

    def one_at_first(selection, found):
        take(selection, found if rounds else found[:1])
        rounds.append(selection)

    monkeypatch.setattr(Selection, "take", one_at_first)
    first, *_, last = (json.loads(line)["candidates"] for line in lines().text.splitlines())
    assert 0 < len(first) < len(last) == 3 and all(reply in last for reply in first)
    assert lines(focus="Weather").status_code == 422


def test_sixteen_clients_get_the_answers_of_one(client):
    def ask(number):
        turns = [*TURNS, {"speaker": "plaintiff", "text": f"It was {number} percent." * number}]
        return client.post("/api/suggest", json={"turns": turns}).raise_for_status().text

    alone = list(map(ask, range(16)))
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(ask, range(16))) == alone
    assert len(set(alone)) == 16


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ("{", JSON, 422, "not valid JSON"),
        ("[" * 100_000, JSON, 400, "parsing"),
        (b'{"post": "\xff"}', JSON, 400, "parsing"),
        ("{}", JSON, 422, '"turns" or "post"'),
        ('{"post": " "}', JSON, 422, "no text"),
        ('{"post": "\\ud800"}', JSON, 422, "post"),
        ('{"post": "a", "\\ud800": 1}', JSON, 422, "lone surrogate"),
        ('{"post": NaN}', JSON, 422, "post"),
        ('{"turns": [{"text": "a"}]}', JSON, 422, "turns.0.speaker"),
        ('{"post": "a", "tpo": 2}', JSON, 422, "tpo"),
        ('{"post": "a", "top": 4}', JSON, 422, "--top"),
        ('{"post": "a", "focus": "Weather"}', JSON, 422, "unknown focus"),
        ('{"post": "a", "dwell_on": ["b"]}', JSON, 422, "cannot dwell"),
        (json.dumps({"post": "a", "prefix": "a" * 1001}), JSON, 422, "1000 characters"),
        (json.dumps({"post": "a", "prefix": "a " * 400}), JSON, 422, "too long"),
        (json.dumps({"post": "a" * 300_000}), JSON, 413, "262,144"),
        (iter([b'{"post": "', b"a" * 300_000, b'"}']), JSON, 413, "Too Large"),
        ('{"post": "a"}', {"Content-Type": "text/plain"}, 415, "application/json"),
        ('{"post": "a"}', JSON | {"Origin": "http://other.example"}, 403, "another site"),
        ('{"post": "a"}', JSON | {"Origin": "null"}, 403, "another site"),
        ('{"post": "a"}', JSON | {"Origin": "http://["}, 403, "another site"),
        ('{"post": "a"}', JSON | {"Host": "other.example"}, 403, "127.0.0.1"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | int) else "",
)
def test_a_bad_request_is_refused_with_its_cause(client, body, headers, status, cause):
    response = client.post("/api/suggest", content=body, headers=headers | {"Connection": "close"})
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_body_may_come_in_chunks(client):
    response = client.post("/api/suggest", content=iter([b'{"post"', b': "a"}']), headers=JSON)
    assert len(response.json()["candidates"]) == 3


@pytest.mark.parametrize(("host", "status"), [("127.0.0.1:80", 200), ("other.example", 403)])
def test_the_page_is_served_only_to_our_host_and_never_in_a_frame(client, host, status):
    response = client.get("/", headers={"Host": host})
    assert response.status_code == status
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_each_choice_becomes_one_labelled_example(client, record):
    record.write_text('{"id": 2, "post": "left unended", "responses": ["by an editor"]}')
    for text, focus in (("When?", "Principal"), ("还了吗？", None)):
        choice = {"turns": TURNS, "text": text, "focus": focus}
        assert client.post("/api/choices", json=choice).status_code == 204
    nameless = {"turns": None, "post": "I lent it.", "text": "When?"}
    for slip in (
        {"text": " "},
        {"text": "Was it ___?"},
        {"text": "When?", "focus": "Principle"},
        nameless,
    ):
        assert client.post("/api/choices", json={"turns": TURNS, **slip}).status_code == 422
    examples = examples_of(load_corpus(record, 0, Reading()).whole, "judge")
    assert [(e.position, *e.replies, e.focus) for e in examples] == [
        (1, "by an editor", None),
        (3, "When?", "Principal"),
        (3, "还了吗？", None),
    ]


def test_a_choice_is_replaced_and_taken_back_by_its_id(client, record):
    record.write_text("")
    for name, text in (("a", "When?"), ("b", "Where?"), ("a", "Why?")):
        client.post("/api/choices", json={"turns": TURNS, "text": text, "id": name * 32})
    assert [own["turns"][-1]["text"] for own in read_jsonl(record)] == ["Why?", "Where?"]
    assert client.delete(f"/api/choices/{'a' * 32}").status_code == 204
    assert [own["turns"][-1]["text"] for own in read_jsonl(record)] == ["Where?"]
    assert record.stat().st_mode & 0o077 == 0


def test_a_save_that_fails_in_mid_line_leaves_the_file_whole(client, record):
    record.write_text(before := '{"post": "a", "responses": ["b"]}\n')
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        response = client.post("/api/choices", json={"turns": TURNS, "text": "When?"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert response.status_code == 507 and record.read_text() == before


def test_other_replies_than_those_shown_and_the_turns_that_were_cut(client):
    def ask(**more):
        return client.post("/api/suggest", json={"turns": TURNS} | more).json()

    shown = [own["text"] for own in ask()["candidates"]]
    others = [own["text"] for own in ask(shown=shown)["candidates"]]
    assert len({*shown, *others}) == 6 and ask()["cut"] == []
    assert ask(turns=[*TURNS, {"speaker": "judge", "text": "So, " * 200}, TURNS[2]])["cut"] == [
        0,
        1,
        2,
        3,
    ]


def test_unknown_characters_do_not_swell_the_answer(client):
    response = client.post("/api/suggest", json={"post": "".join(map(chr, range(0x4E00, 0x9000)))})
    assert response.status_code == 200 and len(response.content) < 20_000


def sent(client, body, length=None):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = "POST /api/suggest HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_a_body_that_stalls_is_given_up(client, monkeypatch):
    monkeypatch.setattr("focusjax.apps.web.guard.BODY_TIMEOUT_S", 0.05)
    with sent(client, '{"post":', 100) as connection:
        assert b" 408 " in connection.recv(100)


def test_clients_that_hang_up_are_not_answered(client, monkeypatch):
    asked, begun, may_go_on = [], threading.Semaphore(0), threading.Event()

    def explain(_, requests):
        texts = [own.example.history[0].text for own in requests]
        asked.extend(texts)
        begun.release()
        may_go_on.wait(60)
        return [[] for _ in texts]

    monkeypatch.setattr(Responder, "explain", explain)
    with ExitStack() as stack:
        for _ in range(THREADS):
            stack.enter_context(sent(client, '{"post": "first"}'))
            begun.acquire(timeout=60)
        for _ in range(20):
            sent(client, '{"post": "gone"}').close()
            client.get("/health")
        for _ in range(10):  # turns of the server's loop, in which it sees them go
            client.get("/health")
        may_go_on.set()
    client.post("/api/suggest", json={"post": "last"})
    assert asked == ["first"] * THREADS + ["last"]


def test_a_token_guards_all_but_the_page(frg_run, cli):
    with (
        serving(frg_run, token="a-long-secret") as address,
        httpx.Client(base_url=address, trust_env=False) as client,
    ):
        for path in ("/api/run", "/openapi.json"):
            headers = ({"Authorization": f"Bearer {own}"} for own in ("a-long", "a-long-secret"))
            assert [client.get(path, headers=own).status_code for own in headers] == [401, 200]
        assert client.post("/api/suggest", content="{", headers=JSON).status_code == 401
        assert client.get("/").status_code == client.get("/static/page.js").status_code == 200
    assert "8 or more" in cli("serve", frg_run, "--token", "short", status=2)


@pytest.mark.parametrize(
    ("host", "variable", "is_made"),
    [("0.0.0.0", None, True), ("127.0.0.1", "", True), ("127.0.0.1", None, False)],
)
def test_a_token_is_made_where_one_is_needed(frg_run, host, variable, is_made, monkeypatch, capsys):
    monkeypatch.delenv("FOCUSJAX_TOKEN", raising=False)
    if variable is not None:
        monkeypatch.setenv("FOCUSJAX_TOKEN", variable)
    with (
        mock.patch("socket.create_server") as listen,
        mock.patch("focusjax.apps.web.server.make_app") as make_app,
        mock.patch("focusjax.apps.web.server.CurrentDesk"),
        mock.patch("focusjax.apps.web.server.uvicorn"),
        pytest.raises(SystemExit),
    ):
        listen.return_value.getsockname.return_value = host, 8000
        main(["serve", str(frg_run), "--host", host])
    token = make_app.call_args.args[-1].token
    assert bool(token) == is_made == (f"the token is {token}" in capsys.readouterr().err)


def test_two_servers_that_record_into_one_file_lose_nothing(tmp_path):
    def record(name):
        choices = Choices(tmp_path / "chosen.jsonl", None)
        for number in range(60):
            key = choices.add((Turn("", "Hello."),), f"{name} {number}", None)
            if number % 2:
                choices.remove(key)

    with ThreadPoolExecutor(2) as servers:
        list(servers.map(record, "ab"))
    kept = sorted(line["responses"][0] for line in read_jsonl(tmp_path / "chosen.jsonl"))
    assert kept == sorted(f"{name} {number}" for name in "ab" for number in range(0, 60, 2))


def test_long_texts_of_clients_are_not_kept(client):
    def ask(number):
        text = f"{number}" + "长" * 8000
        turns = [{"speaker": text, "text": text}]
        client.post("/api/suggest", json={"turns": turns, "shown": [text]}).raise_for_status()

    ask(0)
    tracemalloc.start()
    for number in range(1, 6):
        ask(number)
    gc.collect()
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/focusjax/*")])
    tracemalloc.stop()
    one_copy_of_each = 5 * 8000 * 2
    assert sum(trace.size for trace in kept.traces) < one_copy_of_each


@pytest.mark.slow
def test_a_half_sent_body_does_not_keep_the_server_from_stopping(frg_run):
    script = (
        "import focusjax.apps.web.guard as guard, runpy; guard.BODY_TIMEOUT_S = 1e6; "
        "runpy.run_module('focusjax')"
    )
    command = [sys.executable, "-c", script, "serve", frg_run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with httpx.Client(base_url=address, trust_env=False) as client, sent(client, "{", 9):
                client.get("/health")
                server.terminate()
                assert server.wait(120) in (0, -signal.SIGTERM)
        finally:
            server.kill()


def test_the_server_describes_itself(client):
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/api/run").json()["other_speakers"] == ["defendant", "plaintiff"]
    assert "post" in client.get("/openapi.json").json()["paths"]["/api/suggest"]


def test_a_cvae_answers_a_post_and_nothing_is_recorded_unasked(cvae_run):
    with serving(cvae_run) as address, httpx.Client(base_url=address, trust_env=False) as client:
        answer = client.post("/api/suggest", json={"post": "I lent it."}, timeout=120).json()
        assert client.post("/api/choices", json={"post": "a", "text": "b"}).status_code == 409
    assert [own["text"] for own in answer["candidates"]] == [
        own.text for own in focusjax.load(cvae_run).suggest("I lent it.")
    ]
    assert {word["copied"] for own in answer["candidates"] for word in own["words"]} == {0}


def test_a_taken_port_is_refused(cli, frg_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli("serve", frg_run, "--port", taken.getsockname()[1], status=2)
