import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import pytest
from playwright.sync_api import expect, sync_playwright

from focusjax.apps.web.desk import Desk
from focusjax.inference.responder import Responder
from tests.apps.web.serving import serving
from tests.helpers import CLINIC, ROOT, read_jsonl
from tests.inference.assisting import sheet_of

pytestmark = pytest.mark.slow
HEARD, ASKED = (turn["text"] for turn in CLINIC[:2])
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return tmp_path_factory.mktemp("choices") / "chosen.jsonl"


@pytest.fixture(scope="module")
def address(clinic_run, record):
    with serving(clinic_run, record) as address:
        yield address


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    """The system's own. Firefox is driven through WebDriver BiDi."""
    if not (path := shutil.which(request.param) or shutil.which(f"{request.param}-esr")):
        pytest.skip(f"this needs {request.param} on the PATH")
    channel = "moz-firefox" if request.param == "firefox" else None
    with sync_playwright() as playwright:
        yield getattr(playwright, request.param).launch(executable_path=path, channel=channel)


def new_page(browser):
    return browser.new_page(viewport={"width": 360, "height": 740})


@pytest.fixture
def page(browser, address, record):
    record.write_text("")
    page, errors, asked = new_page(browser), [], []
    page.set_default_timeout(15_000)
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


def saved(page, record, count):
    expect(page.locator("#turns i", has_text=re.compile("^saved"))).to_have_count(count)
    return [[turn["text"] for turn in own["turns"]] for own in read_jsonl(record)]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def paste(page, text):
    """Firefox drops the data of a made-up ClipboardEvent."""
    page.evaluate(
        """text => document.getElementById("text").dispatchEvent(Object.assign(
            new Event("paste", {cancelable: true}), {clipboardData: {getData: () => text}}))""",
        text,
    )


def test_a_chinese_conversation_by_keyboard_alone(page, record):
    say(page, HEARD)
    expect(page.locator("#suggestions p").first).to_have_text(ASKED)
    expect(page.locator("#suggestions b").first).to_have_text("检查")
    for _ in range(8):
        page.keyboard.press("Shift+Tab")
        if page.evaluate("document.activeElement === document.querySelector('.use')"):
            break
    page.keyboard.press("Enter")
    assert saved(page, record, 1) and read_jsonl(record)[0]["turns"] == CLINIC[:2]
    say(page, CLINIC[2]["text"])
    expect(page.locator("#suggestions p").first).to_have_text(CLINIC[3]["text"])


def test_a_grey_completion_is_taken_with_tab(page):
    say(page, HEARD)
    page.keyboard.insert_text("医生：做过")
    expect(page.locator("#ghost")).to_have_text("胃镜吗？")
    page.keyboard.press("Tab")
    expect(page.locator("#text")).to_have_value(ASKED)
    expect(page.locator("#text")).to_be_focused()


def test_blanks_are_filled_by_tab_and_an_open_one_is_not_sent(page, record):
    reply = "___天后来，带上___元。"
    be_answered_with(page, values=["12", "<i>"], text=reply, words=[{"text": reply, "copied": 0}])
    press(page, "Use")
    page.keyboard.press("Enter")
    expect(page.locator("#turns li")).to_have_count(1)
    page.keyboard.insert_text("3")
    page.keyboard.press("Tab")
    expect(page.locator("#blanks button")).to_have_text(["12", "<i>"])
    press(page, "12")
    page.keyboard.press("Enter")
    expect(page.locator("#turns span").last).to_have_text("3天后来，带上12元。")


def test_weak_suggestions_come_only_on_request_and_then_more(page):
    say(page, "asdf qwer")
    expect(page.locator("#waiting")).to_have_text("No suggestion is good enough.")
    press(page, "Show 2 weak")
    press(page, "More")
    expect(page.locator("#suggestions .weak")).to_have_count(4)
    assert len(set(page.locator("#suggestions p").all_inner_texts())) == 4


def test_a_conversation_is_pasted_changed_and_kept(page, record):
    paste(page, "<i>病人：甲\r\n医生: 乙\n在 9:30\n\n<I>病人: 丙\n")
    expect(page.locator("#turns li")).to_have_count(3)
    page.keyboard.insert_text("草稿")
    press(page, "Change turn 1")
    page.locator("#text").fill("丁")
    press(page, "Save")
    page.reload()
    expect(page.locator("#turns span")).to_have_text(texts := ["丁", "乙 在 9:30", "丙"])
    press(page, "New")
    expect(page.locator("#turns li")).to_have_count(0)
    press(page, "Undo")
    expect(page.locator("#turns span")).to_have_text(texts)
    expect(page.locator("#turns b")).to_have_text(["<i>病人", "医生", "<i>病人"])
    expect(page.locator("#text")).to_have_value("草稿")
    assert record.read_text() == ""


def test_the_file_holds_what_the_user_stood_by(page, record):
    for text in ("医生: 你好", HEARD):
        say(page, text)
    press(page, "Use")
    assert saved(page, record, 1)[1] == ["你好", HEARD, ASKED]
    press(page, "Undo")
    page.get_by_label("Suggest for one focus").select_option("<i>用药")
    press(page, "Write my own")
    say(page, "多喝水。")
    assert saved(page, record, 1) == [["你好"], ["你好", HEARD, "多喝水。"]]
    assert read_jsonl(record)[1]["turns"][-1]["focus"] == "<i>用药"
    press(page, "New")
    say(page, "医生: 再见")
    expect(page.locator("#turns i")).to_have_text("an opening turn is not learnt")
    assert len(read_jsonl(record)) == 3


def test_a_pause_outlasts_a_reload_and_keeps_its_turns_out(page, record):
    page.locator("#record").uncheck()
    page.reload()
    expect(page.locator("#text")).to_be_focused()
    say(page, "秘密")
    expect(page.locator("#turns i")).to_have_text("kept out of the file")
    page.locator("#record").check()
    page.locator("#text").focus()
    for text in (HEARD, f"医生: {ASKED}"):
        say(page, text)
    assert saved(page, record, 1) == [[HEARD, ASKED]]
    assert "shown" not in record.read_text()  # What was suggested may quote the secret.

    page.locator("#record").uncheck()
    press(page, "Change turn 3")
    say(page, "另一个秘密")
    expect(page.locator("#turns i").nth(2)).to_have_text("kept out of the file")
    page.locator("#record").check()
    press(page, "Change turn 3")
    page.keyboard.press("Enter")
    for text in ("还疼。", "医生: 再见"):
        say(page, text)
    assert saved(page, record, 1) == [[HEARD, "还疼。", "再见"]]


def test_another_tab_can_begin_a_pause_but_not_end_it(browser, address):
    with browser.new_context() as context:
        first, second = context.new_page(), context.new_page()
        for page in (first, second):
            page.goto(address)
            expect(page.locator("#record")).to_be_visible()
        second.locator("#record").uncheck()
        expect(first.locator("#record")).not_to_be_checked()
        second.locator("#record").check()
        first.reload()
        expect(first.locator("#run")).to_contain_text("医生")
        expect(first.locator("#record")).not_to_be_checked()


def test_the_page_says_that_a_sheet_is_in_force(browser, clinic_run, tmp_path):
    sheet = sheet_of(tmp_path, ["text", "triggers"], ["多久了？", ""], ["快去急诊。", "胃疼; 出血"])
    with serving(clinic_run, overrides=sheet) as address, new_page(browser) as page:
        page.goto(address)
        expect(page.locator("#approved")).to_contain_text("2 rows, 2 triggers")
        sheet_of(tmp_path, ["text", "triggers"], ["快去急诊。", "胃疼"])
        say(page, HEARD)
        expect(page.locator("#suggestions p")).to_have_text(["快去急诊。"])
        expect(page.locator("#approved")).to_contain_text("1 row, 1 trigger")


def test_a_pasted_speaker_need_not_be_known(page):
    texts = "^多久了$", "^3天 ?还没好$", "^9:30 再来$"
    paste(page, "护士:多久了\n医生:3天\n还没好\n护士: 9:30 再来")
    expect(page.locator("#turns b")).to_have_text(["护士", "医生", "护士"])
    expect(page.locator("#turns span")).to_have_text([re.compile(text) for text in texts])
    expect(page.locator("#turns i").first).to_have_text("a speaker that the model does not know")


def test_a_transcript_is_read_as_train_reads_it(page):
    paste(page, f"Visit notes\nDate: 3 May\n\n<i>病人: {HEARD}\n医生: {ASKED}\n")
    expect(page.locator("#turns span")).to_have_text([HEARD, ASKED])
    paste(page, "医生: 好\n")
    expect(page.locator("#turns b")).to_have_text(["<i>病人", "医生", "医生"])
    paste(page, "还疼。\n很疼。")
    expect(page.locator("#text")).to_have_value("还疼。\n很疼。")


def test_only_escape_ends_an_edit_and_a_change_outlasts_a_reload(page):
    say(page, HEARD)
    press(page, "Edit")
    page.locator("#text").fill("")
    say(page, "多久了？")
    expect(page.locator("#turns b").last).to_contain_text("医生")
    press(page, "Change turn 2")
    page.locator("#text").fill("几天了？")
    page.reload()
    expect(page.locator("#text")).to_have_value("几天了？")
    press(page, "Save")
    expect(page.locator("#turns span")).to_have_text([HEARD, "几天了？"])


def test_a_completion_is_undone_and_what_was_deleted_is_not_offered_back(page):
    say(page, HEARD)
    page.keyboard.insert_text("医生：做过")
    press(page, "Complete (Tab)")
    expect(page.locator("#text")).to_have_value(ASKED)
    expect(page.locator("#text")).to_be_focused()
    page.keyboard.press("Control+z")
    expect(page.locator("#text")).to_have_value("做过")
    expect(page.locator("#ghost")).to_have_text("胃镜吗？")
    break_off(page, "complete")
    page.keyboard.press("Backspace")
    expect(page.locator("#ghost")).to_be_empty()


def test_a_composition_sends_nothing_and_can_name_a_speaker(page):
    page.evaluate(
        """() => {
            const box = Object.assign(document.getElementById("text"), {value: "医生：好"});
            box.dispatchEvent(new InputEvent("input", {isComposing: true}));
            box.dispatchEvent(new CompositionEvent("compositionend"));
            box.dispatchEvent(Object.assign(new Event("keydown"), {key: "Enter", keyCode: 229}));
        }"""
    )
    expect(page.locator("#speaker")).to_have_value("医生")
    expect(page.locator("#text")).to_have_value("好")


def test_the_page_counts_what_was_taken(page, record):
    say(page, HEARD)
    press(page, "Use")
    for text in (CLINIC[2]["text"], "医生: 明天再来。"):
        say(page, text)
        expect(page.locator("#suggestions p, #more").first).to_be_visible()
        expect(page.locator("#suggestions")).to_have_attribute("aria-busy", "false")
    saved(page, record, 2)
    page.locator("#usage summary").click()
    cells = page.locator("#usage tr").nth(1).locator("td")
    expect(cells).to_have_text(["2", "50%", "0%", "50%", "0%", "55%"])


def test_a_turn_is_sent_ahead_while_it_is_typed(browser, address, monkeypatch):
    read = SimpleQueue()
    about = Desk.about
    monkeypatch.setattr(
        Desk, "about", lambda *a, **k: about(*a, **k).model_copy(update={"reads_ahead": True})
    )
    monkeypatch.setattr(Responder, "read_ahead", lambda _, example: read.put(example))
    with new_page(browser) as page:
        page.goto(address)
        page.locator("#text").fill("我胃")
        assert [turn.text for turn in read.get(timeout=15).history] == ["我胃"]


def test_the_example_shows_suggestions_in_another_sites_page(browser, clinic_run, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, new_page(browser) as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        site, record = f"http://127.0.0.1:{other.server_port}", tmp_path / "chosen.jsonl"
        with serving(clinic_run, record, origins=[site]) as address:
            example = (ROOT / "examples/side_panel.html").read_text()
            (tmp_path / "index.html").write_text(example.replace("http://127.0.0.1:8000", address))
            page.goto(site)
            page.locator("#heard").fill(HEARD)
            for button in ("Suggest", ASKED):
                press(page, button)
            expect(page.locator("#reply")).to_have_value(ASKED)
            with page.expect_response(lambda got: got.status == 204 and "choices" in got.url):
                press(page, "Send")
        other.shutdown()
    assert read_jsonl(record)[0]["outcome"]["verdict"] == "taken"


def test_a_rewritten_suggestion_becomes_the_draft(page):
    say(page, HEARD)
    press(page, "Edit")
    page.locator("#text").fill("做过")
    press(page, "Undo")
    expect(page.locator("#text")).to_have_value("做过")


def break_off(page, route):
    """Until `window.broken` is cleared."""
    page.evaluate(
        """route => {
            const real = (window.real ??= fetch.bind(window));
            window.broken = true;
            window.fetch = (to, how) =>
                window.broken && to.includes(route) ? Promise.reject(Error()) : real(to, how);
        }""",
        route,
    )


def test_a_failed_save_is_marked_and_tried_again(page, record):
    break_off(page, "choices")
    for text in (HEARD, f"医生: {ASKED}"):
        say(page, text)
    expect(page.locator("#turns .failed")).to_have_text("not saved yet")
    page.evaluate("window.broken = false")
    assert saved(page, record, 1) == [[HEARD, ASKED]]


def test_a_failed_answer_leaves_no_stale_cards(page):
    say(page, HEARD)
    expect(page.locator("#suggestions p").first).to_have_text(ASKED)
    break_off(page, "suggest")
    page.get_by_label("Suggest for one focus").select_option("检查")
    expect(page.locator("#problem")).to_contain_text("does not answer")
    expect(page.locator("#suggestions li")).to_have_count(0)
    page.evaluate("window.broken = false")
    press(page, "Retry")
    expect(page.locator(".probability").first).to_contain_text("focus")


def test_an_edit_is_cancelled_and_no_button_wipes_a_draft(page):
    say(page, HEARD)
    page.keyboard.insert_text("还有")
    press(page, "Edit")
    expect(page.locator("#text")).to_have_value(ASKED)
    page.keyboard.press("Escape")
    expect(page.locator("#speaker")).to_have_value("<i>病人")
    for button in ("Use", "Undo", "New"):
        press(page, button)
        expect(page.locator("#text")).to_have_value("还有")


@pytest.mark.parametrize(("width", "height"), [(360, 640), (1280, 800)])
def test_the_suggestions_stay_beside_the_text_box(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    paste(page, "".join(f"{own['speaker']}: {own['text']}\n" for own in [*CLINIC * 9, CLINIC[0]]))
    expect(page.locator("#turns li").first).to_contain_text("not read in full")
    expect(page.locator("#turns li").last).not_to_contain_text("not read")
    page.locator("#more").dispatch_event("click")  # In Firefox, `click` scrolls it to the middle.
    expect(page.locator("#suggestions li").nth(1)).to_be_visible()
    for part in ("#suggestions li:last-child", "#turns li:last-child", "#text", "#add"):
        expect(page.locator(part)).to_be_in_viewport()
    page.locator(".edit").first.dispatch_event("click")
    expect(page.locator("#turns li:last-child")).to_be_in_viewport(ratio=0.9)


def test_the_page_asks_for_the_token(browser, clinic_run):
    with serving(clinic_run, token="a-long-secret") as address, new_page(browser) as page:
        page.goto(address)
        page.get_by_label("Token").fill("a-long-secret")
        press(page, "Enter")
        expect(page.locator("#text")).to_be_focused()
        page.evaluate("sessionStorage.setItem('token', JSON.stringify('an-older-one'))")
        say(page, HEARD)
        expect(page.locator("#login")).to_contain_text("not the server's token")
        page.get_by_label("Token").fill("a-long-secret")
        press(page, "Enter")
        expect(page.locator("#suggestions p").first).to_have_text(ASKED)


def test_steering_that_changes_nothing_says_so(page):
    be_answered_with(page, confidence=1)
    page.locator("#input button").click()
    expect(page.locator("#waiting")).to_have_text("Steering by that word changed nothing.")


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


def be_answered_with(page, values=(), **fields):
    own = {"text": "胃镜", "focus": None, "probability": None, "words": [], "attention": [1]}
    answer = {"input": [{"text": "胃", "is_mark": False}], "candidates": [own | fields]}
    answer["values"] = list(values)
    page.evaluate("own => void (window.fetch = async () => Response.json(own))", answer)
    say(page, "胃")


def test_a_reply_shows_its_copied_words_and_is_headed_by_its_focus_words(page):
    words = [{"text": "胃", "copied": 0.9}, {"text": "镜", "copied": 0.1}]
    be_answered_with(page, words=words, focus_words=["胃", "<i>疼"])
    expect(page.locator("#suggestions .copied")).to_have_text(["胃"])
    expect(page.locator("#suggestions b")).to_have_text(["胃, <i>疼"])


def test_text_stays_text_and_fits_a_phone(page):
    text = "<img src=x onerror=alert(1)>" + "w" * 300
    say(page, text)
    press(page, "Show 2 weak")
    expect(page.locator("#turns span")).to_have_text(text)
    expect(page.locator("main img, main i:not(.note)")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_refusal_is_shown(page):
    paste(page, f"医生: 好\n<i>病人: {'长' * 100_000}")
    expect(page.get_by_role("alert")).to_contain_text("the limit is")
    expect(page.locator("#text")).to_have_value(re.compile("^医生: 好|^好"))


def test_another_sites_page_cannot_post(browser, address, record, tmp_path):
    record.write_text("")
    page, handler = new_page(browser), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
    request = {"method": "POST", "mode": "no-cors", "body": '{"post": "a", "text": "b"}'}
    with page.expect_response("**/api/choices") as refusal:
        page.evaluate("given => fetch(...given)", [f"{address}/api/choices", request])
    assert refusal.value.status == 403 and record.read_text() == ""
