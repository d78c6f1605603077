"""The server as a help desk uses it: OpenAI's client, other sites, metrics, a proxy, a new run."""

import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families

import focusjax
from tests.apps.web.serving import serving
from tests.helpers import CLINIC, read_jsonl
from tests.inference.assisting import sheet_of

TOKEN, SITE = "a-long-secret", "https://desk.example"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
HEARD, ASKED = (turn["text"] for turn in CLINIC[:2])
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": HEARD}]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return tmp_path_factory.mktemp("choices") / "chosen.jsonl"


@pytest.fixture(scope="module")
def address(clinic_run, record):
    with serving(clinic_run, record, TOKEN, origins=[SITE]) as address:
        yield address


@pytest.fixture
def client(address):
    with httpx.Client(base_url=address, headers=BEARER, timeout=60, trust_env=False) as client:
        yield client


def chat_client(address, key=TOKEN):
    transport = httpx.Client(trust_env=False)
    return openai.OpenAI(
        base_url=f"{address}/v1", api_key=key, http_client=transport, max_retries=0
    )


def test_openais_client_gets_the_ranked_suggestions(address, client, clinic_run):
    chat = chat_client(address)
    (model,) = chat.models.list()
    assert chat.models.retrieve(model.id) == model
    whole = chat.chat.completions.create(model=model.id, messages=MESSAGES, n=2, temperature=2)
    ChatCompletion.model_validate(whole.to_dict())
    texts = [choice.message.content for choice in whole.choices]
    ours = client.post("/api/suggest", json={"messages": MESSAGES}).json()["candidates"]
    assert texts == [own["text"] for own in ours] and texts[0] == ASKED
    assert texts == [own.text for own in focusjax.load(clinic_run).suggest(MESSAGES)]
    assert whole.usage.total_tokens > whole.usage.prompt_tokens > 0

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = chat.chat.completions.create(model="any", messages=MESSAGES, n=2, **options)
    streamed = ["", ""]
    for chunk in chunks:
        (choice,) = ChatCompletionChunk.model_validate(chunk.to_dict()).choices
        streamed[choice.index] += choice.delta.content or ""
    assert streamed == texts and choice.finish_reason == "stop" and last.usage == whole.usage


def test_a_tools_result_is_a_lookup(client):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    more = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "dose = 250"},
    ]
    answer = client.post("/api/suggest", json={"messages": MESSAGES + more}).json()
    assert answer["values"][0] == "250"
    assert client.post("/v1/chat/completions", json={"messages": MESSAGES + more}).is_success


def test_refusals_have_openais_form(address):
    with pytest.raises(openai.AuthenticationError) as refusal:
        chat_client(address, "wrong").models.list()
    assert refusal.value.code == "invalid_api_key"
    with pytest.raises(openai.NotFoundError):
        chat_client(address).models.retrieve("other")
    for change, cause in (
        ({"n": 9}, "--top"),
        ({"messages": MESSAGES[:1]}, "no text"),
        ({"tool_choice": "required"}, "tool_choice"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            chat_client(address).chat.completions.create(
                **{"model": "any", "messages": MESSAGES} | change
            )


def test_only_a_named_site_may_call(client, cli, clinic_run):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-any"}
    for origin, is_allowed in (SITE, True), (f"{SITE}.evil.example", False):
        preflight = client.options("/api/suggest", headers=asking | {"Origin": origin})
        posted = client.post("/api/suggest", json={"post": "a"}, headers={"Origin": origin})
        for response in (preflight, posted):
            assert response.is_success == is_allowed
            assert ("access-control-allow-origin" in response.headers) == is_allowed
    assert "name one site" in cli("serve", clinic_run, "--allow-origin", "*", status=2)


def test_what_was_taken_is_counted_and_no_text_is_in_the_metrics(
    client, record, cli, clinic_run, tmp_path
):
    shown = [{"text": ASKED, "focus": "检查"}]
    for text, offered in (
        (ASKED, shown),
        ("做过肠镜吗？", shown),
        ("好", [{"text": "秘密", "focus": "秘密"}]),
    ):
        choice = {"messages": MESSAGES, "text": text, "shown": offered}
        client.post("/api/choices", json=choice).raise_for_status()
    client.get("/秘密")
    assert read_jsonl(record)[0]["turns"][0] == CLINIC[0]
    counted = client.get("/api/usage").json()["by_focus"]["检查"]
    assert (counted["taken"], counted["edited"], counted["saved"]) == (1, 1, 11)

    text = client.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["focusjax_replies", "检查", "taken"] == 1 and samples["focusjax_queue",] == 0
    assert samples["focusjax_request_seconds_count", "/api/choices"] == 3
    assert "秘密" not in text and "胃" not in text
    assert client.get("/metrics", headers={"Authorization": ""}).status_code == 401

    cli("report", clinic_run, "--choices", record, "--out", tmp_path / "report.html")
    assert (
        "<td>3</td><td>33%</td><td>33%</td><td>33%</td>" in (tmp_path / "report.html").read_text()
    )


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


@pytest.mark.slow
def test_the_server_follows_its_link_there_and_back_and_loses_no_request(
    clinic_run, tmp_path, capsys
):
    def point_at(folder):
        link.unlink(missing_ok=True)
        link.symlink_to(folder)

    def ask_on():
        while not done.is_set():
            statuses.append(client.post("/api/suggest", json={"messages": MESSAGES}).status_code)
            time.sleep(0.05)

    link, done, statuses = tmp_path / "current", threading.Event(), []
    (tmp_path / "broken").mkdir()
    point_at(clinic_run)
    with (
        serving(link) as address,
        httpx.Client(base_url=address, timeout=60, trust_env=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        asking = pool.submit(ask_on)
        try:
            point_at(tmp_path / "broken")
            wait_for(lambda: "still serving" in capsys.readouterr().err)
            for folder in (shutil.copytree(clinic_run, tmp_path / "next"), clinic_run):
                point_at(folder)
                wait_for(lambda name=folder.name: client.get("/api/run").json()["name"] == name)
        finally:
            done.set()
        asking.result()
    assert set(statuses) == {200}


def test_a_request_waits_for_a_sheet_that_is_being_saved(clinic_run, tmp_path, monkeypatch):
    model = focusjax.load(clinic_run, sheet_of(tmp_path, ["text"], ["多久了？"]))
    next(tmp_path.glob("*.csv")).write_bytes(b"")
    monkeypatch.setattr(time, "sleep", lambda _: sheet_of(tmp_path, ["text"], ["快去急诊。"]))
    assert [own.text for own in model.suggest(MESSAGES)] == ["快去急诊。"]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {target}; proxy_set_header Host $http_host; }}
    }}
}}"""


@pytest.mark.slow
def test_a_server_for_other_hosts_keeps_its_token_behind_a_real_proxy(clinic_run, tmp_path):
    if not (nginx := shutil.which("nginx")):
        pytest.skip("this needs nginx on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = sys.executable, "-m", "focusjax", "serve", clinic_run, "--host", "0.0.0.0", "--port", 0
    with running(*serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        lines = (line.strip() for line in server.stdout)
        token = next(line for line in lines if line.startswith("the token is")).split()[-1]
        served = next(line for line in lines if line.startswith("serving at"))
        target = f"http://127.0.0.1:{served.rpartition(':')[2]}"
        (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, target=target))
        proxy, public = f"http://127.0.0.1:{port}", {"Host": "desk.example", "Origin": SITE}
        retrying = httpx.HTTPTransport(retries=6)
        with (
            running(nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"),
            httpx.Client(headers=public, transport=retrying, timeout=60, trust_env=False) as client,
        ):
            # Through a proxy every request comes from loopback, which must earn it no trust.
            for url in (f"{proxy}/api/suggest", f"{target}/api/suggest"):
                for key, status in ("guessed-one", 401), (token, 200):
                    bearer = {"Authorization": f"Bearer {key}"}
                    assert (
                        client.post(url, json={"post": "a"}, headers=bearer).status_code == status
                    )
            chunks = chat_client(proxy, token).chat.completions.create(
                model="any", messages=MESSAGES, stream=True
            )
            assert next(chunks).choices[0].delta.content == ASKED
