"""The console in headless Chromium. Set PARAPET_SCREENSHOTS to a folder to keep a picture of each page."""

import os
import shutil

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import sync_playwright

from tests.support import eventually
from tests.support.console import hold, populate
from tests.support.fleet import Fleet, event
from tests.support.web import served

MARKUP = "\"'></option></select></title><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH: install it to test the console in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, ignore_default_args=["--disable-back-forward-cache"]
        )


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("console")) as fleet:
        populate(fleet)
        yield fleet


@pytest.fixture
def sign_in(browser):
    """sign_in(fleet, path, **options) signs in by keyboard, and returns the page at `path`."""

    def open_page(fleet, path="/console/reviews", name="bob", **options):
        page = browser.new_context(**options).new_page()
        page.goto(fleet.url + path)
        page.get_by_label("Operator's token").fill(fleet.token(name, roles="manager", all_tenants=True))
        page.keyboard.press("Enter")
        page.wait_for_url(fleet.url + path)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()


def click(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_reviews_are_answered_by_keyboard_without_javascript(sign_in, fleet):
    fleet.publish()
    first, second = hold(fleet, {"amount": "250"}), hold(fleet, {"amount": "900"})
    page = sign_in(fleet, java_script_enabled=False)
    # Skip to content, Refresh, search, title, note, Select, Reject, Approve.
    for key in ("Tab", "Enter", *["Tab"] * 7):
        page.keyboard.press(key)
    assert page.locator(":focus").inner_text() == "Approve"
    with page.expect_navigation(url=f"**/{first}"):
        page.keyboard.press("Enter")
    assert page.get_by_role("heading", level=1).inner_text() == "Approved"
    click(page, "link", "Next review")
    click(page, "button", "Reject")
    assert (page.url.endswith(second), page.title()) == (True, "Rejected · Parapet")


@pytest.mark.parametrize("has_ended", [False, True], ids=["signed in", "revoked before"])
def test_back_after_signing_out_shows_nothing(sign_in, fleet, has_ended):
    page = sign_in(fleet)
    for operator in fleet.plane.operators.all() if has_ended else ():
        fleet.plane.operators.revoke(operator.token_id)
    click(page, "button", "Sign out")
    # Playwright loses track of a page that comes out of the back/forward cache, so ask Chromium itself.
    devtools, arrivals = page.context.new_cdp_session(page), []
    devtools.send("Page.enable")
    devtools.on("Page.frameNavigated", arrivals.append)
    devtools.send("Runtime.evaluate", {"expression": "history.back()"})
    eventually(lambda: page.wait_for_timeout(20) or arrivals)
    assert "/console/sign-in" in arrivals[0]["frame"]["url"]


def test_a_double_click_approves_and_says_so(sign_in, fleet):
    fleet.publish()
    hold(fleet)
    page = sign_in(fleet)
    page.get_by_role("button", name="Approve").dblclick(delay=15, no_wait_after=True)
    page.get_by_role("heading", name="Approved").wait_for()
    assert page.get_by_role("alert").count() == 0


def test_several_are_rejected_with_a_note_by_thumb(sign_in, fleet):
    fleet.publish()
    for _ in range(3):
        hold(fleet)
    page = sign_in(fleet, viewport={"width": 360, "height": 720}, java_script_enabled=False)
    assert (
        min(
            page.get_by_role("button", name="Approve").first.bounding_box()[side]
            for side in ("width", "height")
        )
        >= 44
    )
    page.get_by_label("Select", exact=True).first.check()
    page.get_by_label("Select", exact=True).last.check()
    page.locator("#several summary").click()
    page.locator("#several textarea").fill("Out of policy")
    click(page, "button", "Reject selected")
    assert (page.locator("h1").inner_text(), page.get_by_text("Out of policy").count()) == (
        "You rejected 2 of 2",
        2,
    )


@pytest.mark.parametrize(
    ("button", "notes"),
    [("Approve selected", ["Mine\nShared", "Shared", None]), ("Approve", ["Mine\nShared", None, None])],
)
def test_a_note_goes_with_its_review_whichever_button_answers(sign_in, fleet, button, notes):
    fleet.publish()
    ids, page = [hold(fleet) for _ in range(3)], sign_in(fleet, java_script_enabled=False)
    for id in ids[:2]:
        page.locator(f"[name=pick-{id}]").check()
    page.keyboard.press("Enter")  # It answers nothing.
    for id, note in ((ids[0], "Mine"), (ids[2], "Not selected"), ("selected", "Shared")):
        page.locator(f"details:has(#note-{id}) summary").click()
        page.locator(f"#note-{id}").fill(note)
    click(page, "button", button)
    found = [fleet.plane.reviews.get(fleet.operator(roles="manager"), id).review for id in ids]
    assert [each.answers[0].note if each.answers else None for each in found] == notes


@pytest.mark.parametrize("width", [320, 375, 414])
def test_no_button_is_clipped_on_a_phone(sign_in, busy, width):
    page = sign_in(busy, viewport={"width": width, "height": 700})
    page.get_by_label("Select", exact=True).first.check()
    clipped = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
    assert (page.locator("button, .button").evaluate_all(clipped), overflows(page)) == ([], False)


def test_decisions_are_filtered_and_paged_without_javascript(sign_in, busy):
    page = sign_in(busy, "/console/decisions", java_script_enabled=False)
    page.get_by_label("Effect").select_option("Denied")
    page.get_by_label("Resource").select_option("Tool refund")
    page.get_by_label("Principal").fill("carol")
    click(page, "button", "Filter")
    click(page, "link", "7d: the last 7 days")
    total = int(page.locator(".totals b").first.inner_text())
    assert page.locator("rect.deny").count() > 0 == page.locator("rect.allow").count()
    rows = page.locator(".decisions tbody tr").all_inner_texts()
    click(page, "link", "Older")
    rows += page.locator(".decisions tbody tr").all_inner_texts()
    assert len(rows) == total > 50
    assert all("Denied" in row and "carol" in row for row in rows)
    click(page, "link", "Clear")
    assert page.locator(".totals b").first.inner_text() == "3,002"
    with page.expect_navigation():
        page.locator(".plot a").first.click()
    assert 0 < int(page.locator(".totals b").first.inner_text().replace(",", "")) < 3000


@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 320)])
def test_pages_fit_are_styled_and_load_nothing_else(sign_in, busy, scheme, width):
    page = sign_in(busy, color_scheme=scheme, viewport={"width": width, "height": 960})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    names = ("reviews", "history", "decisions", "rules", "fleet", "fleet/billing", "sign-in")
    for name in names:
        page.goto(f"{busy.url}/console/{name}")
        assert not overflows(page), name
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert background == {"light": "rgb(245, 246, 248)", "dark": "rgb(15, 18, 24)"}[scheme]
        assert page.get_by_role("heading", level=1).count() == 1
        for role in ("link", "button", "textbox", "combobox", "img", "table", "navigation"):
            assert page.get_by_role(role, name="", exact=True).count() == 0, f"{name}: unnamed {role}"
        if folder := os.environ.get("PARAPET_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name.replace('/', '-')}-{scheme}.png", caret="initial")
    assert (requests, errors) == ([f"{busy.url}/console/{name}" for name in (*names, "sign-in/forget")], [])


def test_other_peoples_text_stays_text_and_is_all_shown(sign_in, fleet):
    fleet.publish()
    long = "x" * 5000 + "  end"
    arguments = {MARKUP: MARKUP, "file": "a\u202efdp.exe\u200b", "long": long}
    review = hold(fleet, arguments, who=MARKUP, name=MARKUP, rule=(MARKUP, MARKUP))
    everywhere = dict.fromkeys(("principal", "resource", "reason"), MARKUP)
    nested = {"context": {"tenant": MARKUP, "shadow": {MARKUP: MARKUP}}, "policy_ids": [MARKUP]}
    assert fleet.plane.ingest.add([event(**everywhere, **nested)], agent="support").stored == 1
    fleet.enrol("odd", tenant=MARKUP)
    page = sign_in(fleet, name=f"{MARKUP}!", viewport={"width": 320, "height": 720})
    for name in ("reviews", "fleet", "fleet/odd", f"reviews/{review}", "decisions"):
        page.goto(f"{fleet.url}/console/{name}")
        assert MARKUP in page.locator("main").inner_text(), name
        assert (page.locator("img, script").count(), overflows(page)) == (0, False), name
    page.get_by_label("Policy").fill(MARKUP)
    page.get_by_label("Resource").select_option(value=MARKUP)
    click(page, "button", "Filter")
    assert page.get_by_label("Policy").input_value() == MARKUP
    assert (page.locator("img, script").count(), page.locator(".decisions tbody tr").count()) == (0, 1)
    page.goto(f"{fleet.url}/console/reviews/{review}")
    assert page.locator(".arguments dd").all_inner_texts() == [MARKUP, "aU+202Efdp.exeU+200B", long]
    is_cut = "e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight"
    assert not page.locator(".arguments div").last.evaluate(is_cut)


def test_another_origin_can_neither_frame_nor_submit(sign_in, fleet):
    fleet.publish()
    review, page = hold(fleet), sign_in(fleet)
    proof = page.locator("[name=proof]").first.input_value()
    # Another port of the same host gets the cookie sent, and is even given the proof here.
    other = HTMLResponse(
        f'<iframe src="{fleet.url}/console/reviews"></iframe>'
        f'<form method="post" action="{fleet.url}/console/reviews/{review}">'
        f'<input name="proof" value="{proof}"><button name="answer" value="approve">Go</button></form>'
    )
    assert page.evaluate("document.cookie") == ""
    with served(other) as url:
        page.goto(url)
        assert page.frames[1].get_by_role("button", name="Approve").count() == 0
        click(page, "button", "Go")
    assert "came from another site" in page.get_by_role("alert").inner_text()
    assert len(fleet.plane.reviews.pending(fleet.operator(roles="manager"))) == 1
