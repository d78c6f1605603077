import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import jax
import pytest

import focusjax
from focusjax.core.config import Reading
from focusjax.corpus.examples import examples_of
from focusjax.corpus.splits import load_corpus
from tests.apps.web.serving import serving

TURNS = [
    {"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."},
    {"speaker": "judge", "text": "Did Kamo receive it?"},
    {"speaker": "defendant", "text": "Yes, 利息 too."},
]
JSON = {"Content-Type": "application/json"}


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


@pytest.mark.parametrize("asked", [{}, {"focus": "interest", "dwell_on": ["kamo"]}])
def test_the_api_gives_the_librarys_suggestions(client, frg_run, asked):
    answer = client.post("/api/suggest", json={"turns": TURNS, **asked}).json()
    expected = focusjax.load(frg_run).suggest(TURNS, **asked)
    for own, other in zip(answer["candidates"], expected, strict=True):
        assert {key: own[key] for key in dict(other)} == pytest.approx(dict(other), abs=1e-4)
        assert "".join(word["text"] for word in own["words"]).split() == other.text.split()
        assert len(own["attention"]) == len(answer["input"])
        assert sum(own["attention"]) == pytest.approx(1, abs=0.01)
    read = "".join(word["text"] for word in answer["input"] if not word["is_mark"])
    assert read.strip() == " ".join(turn["text"] for turn in TURNS)


def test_no_request_compiles(client):
    compiled = []

    def listen(event, *_, **__):
        compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for asked in ({"top": 1}, {"focus": "Closing", "top": 2}, {"dwell_on": ["Yes"]}):
            for turns in (TURNS[2:], TURNS * 40):
                answer = client.post("/api/suggest", json={"turns": turns, **asked}).json()
                assert len(answer["candidates"]) == asked.get("top", 3)
        assert compiled == []
        jax.jit(lambda x: x)(0)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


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
        ("{", JSON, 422, "JSON"),
        ("[" * 100_000, JSON, 400, "parsing"),
        (b'{"post": "\xff"}', JSON, 400, "parsing"),
        ("{}", JSON, 422, '"turns" or "post"'),
        ('{"post": " "}', JSON, 422, "no text"),
        ('{"post": "\\ud800"}', JSON, 422, "post"),
        ('{"post": "a", "\\ud800": 1}', JSON, 422, "unicode"),
        ('{"post": NaN}', JSON, 422, "post"),
        ('{"turns": [{"text": "a"}]}', JSON, 422, "turns.0.speaker"),
        ('{"post": "a", "tpo": 2}', JSON, 422, "tpo"),
        ('{"post": "a", "top": 4}', JSON, 422, "--top"),
        ('{"post": "a", "focus": "Weather"}', JSON, 422, "unknown focus"),
        ('{"post": "a", "dwell_on": ["b"]}', JSON, 422, "cannot dwell"),
        (json.dumps({"post": "a" * 300_000}), JSON, 413, "262,144"),
        (iter([b'{"post": "a"}']), JSON, 411, "Content-Length"),
        ('{"post": "a"}', {"Content-Type": "text/plain"}, 415, "application/json"),
        ('{"post": "a"}', JSON | {"Origin": "http://other.example"}, 403, "another site"),
        ('{"post": "a"}', JSON | {"Origin": "null"}, 403, "another site"),
        ('{"post": "a"}', JSON | {"Origin": "http://["}, 400, "malformed"),
        ('{"post": "a"}', JSON | {"Host": "other.example"}, 403, "127.0.0.1"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | int) else "",
)
def test_a_bad_request_is_refused_with_its_cause(client, body, headers, status, cause):
    response = client.post("/api/suggest", content=body, headers=headers | {"Connection": "close"})
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_each_choice_becomes_one_labelled_example(client, record):
    record.write_text('{"id": 2, "post": "left unended", "responses": ["by an editor"]}')
    for text, focus in (("When?", "Principal"), ("还了吗？", None)):
        choice = {"turns": TURNS, "text": text, "focus": focus}
        assert client.post("/api/choices", json=choice).status_code == 204
    for slip in ({"text": " "}, {"text": "When?", "focus": "Principle"}):
        assert client.post("/api/choices", json={"turns": TURNS, **slip}).status_code == 422
    examples = examples_of(load_corpus(record, 0, Reading()).whole, "judge")
    assert [(e.position, *e.replies, e.focus) for e in examples] == [
        (1, "by an editor", None),
        (3, "When?", "Principal"),
        (3, "还了吗？", None),
    ]


def test_the_server_describes_itself(client):
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/api/run").json()["other_speakers"] == ["defendant", "plaintiff"]
    routes = client.get("/openapi.json").json()["paths"]
    assert set(routes) == {"/health", "/api/run", "/api/suggest", "/api/choices"}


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
