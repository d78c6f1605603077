import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.apps.web.serving import serving
from tests.helpers import CLINIC, read_jsonl

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="the page's tests need chromium on the PATH"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return tmp_path_factory.mktemp("choices") / "chosen.jsonl"


@pytest.fixture(scope="module")
def address(clinic_run, record):
    with serving(clinic_run, record) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, address, record):
    record.write_text("")
    page, errors, asked = browser.new_page(viewport={"width": 360, "height": 740}), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    expect(page.locator("#run")).to_contain_text("医生")
    yield page
    page.close()
    assert errors == []
    assert all(url.startswith(address) for url in asked)


def say(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def test_a_chinese_conversation_by_keyboard_alone(page, record):
    say(page, CLINIC[0]["text"])
    expect(page.locator("#suggestions p").first).to_have_text("做过胃镜吗？")
    expect(page.locator("#suggestions b")).to_have_text(["检查", "<i>用药"])
    for _ in ("Add", "the box", "the focus", "Use"):
        page.keyboard.press("Tab")
    with page.expect_response("**/api/choices"):
        page.keyboard.press("Enter")
    expect(page.locator("#turns span")).to_have_text([turn["text"] for turn in CLINIC[:2]])
    assert [own["turns"] for own in read_jsonl(record)] == [CLINIC[:2]]

    say(page, CLINIC[2]["text"])
    expect(page.locator("#suggestions p").first).to_have_text(CLINIC[3]["text"])


def test_a_word_steers_and_keeps_the_keyboard(page):
    say(page, CLINIC[0]["text"])
    word = page.locator("#input").get_by_role("button", name="胃")
    before = int(word.get_attribute("title").partition("%")[0])
    page.locator("#input button").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(word).to_have_attribute("aria-pressed", "true")
    expect(word).to_be_focused()
    assert int(word.get_attribute("title").partition("%")[0]) > before
    word.click()
    expect(word).to_have_attribute("title", f"{before}% of the attention")


def be_answered_with(page, **fields):
    own = {"text": "胃镜", "focus": None, "probability": None, "words": [], "attention": [1]}
    answer = {"input": [{"text": "胃", "is_mark": False}], "candidates": [own | fields]}
    page.route("**/api/suggest", lambda route: route.fulfill(json=answer))
    say(page, "胃")


def test_copied_words_are_those_that_the_api_names(page):
    be_answered_with(page, words=[{"text": "胃", "copied": 0.9}, {"text": "镜", "copied": 0.1}])
    expect(page.locator("#suggestions .copied")).to_have_text(["胃"])


def test_a_reply_is_headed_by_the_words_that_it_takes_up(page):
    be_answered_with(page, focus_words=["胃", "<i>疼"])
    expect(page.locator("#suggestions b")).to_have_text(["胃, <i>疼"])


def test_a_focus_is_picked_and_its_suggestion_edited(page, record):
    say(page, CLINIC[0]["text"])
    page.get_by_label("Suggest for one focus").select_option("<i>用药")
    expect(page.locator("#suggestions b")).to_have_text(["<i>用药"] * 3)
    page.get_by_role("button", name="Edit").first.click()
    page.get_by_label("Next turn").fill("多喝水。")
    with page.expect_response("**/api/choices"):
        page.keyboard.press("Enter")
    ((_, reply),) = (own["turns"] for own in read_jsonl(record))
    assert reply == {"speaker": "医生", "text": "多喝水。", "focus": "<i>用药"}
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#suggestions p").first).to_have_text("做过胃镜吗？")


def test_text_stays_text_and_fits_a_phone(page):
    text = "<img src=x onerror=alert(1)>" + "w" * 300
    say(page, text)
    expect(page.locator("#suggestions li")).to_have_count(2)
    expect(page.locator("#turns span")).to_have_text(text)
    expect(page.locator("main img, main i")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_refusal_is_shown(page):
    say(page, "长" * 100_000)
    expect(page.get_by_role("alert")).to_contain_text("the limit is")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#problem")).to_be_empty()


def test_another_sites_page_cannot_post(browser, address, record, tmp_path):
    record.write_text("")
    page, handler = browser.new_page(), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
    request = {"method": "POST", "mode": "no-cors", "body": '{"post": "a", "text": "b"}'}
    with page.expect_response("**/api/choices") as refusal:
        page.evaluate("given => fetch(...given)", [f"{address}/api/choices", request])
    assert refusal.value.status == 403 and record.read_text() == ""
