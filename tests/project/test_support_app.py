"""The example application, in a real browser."""

import importlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import missing
from tests.rig import ROOT, until
from tests.workflows.test_visibility import QUIET

LAMP = """<svg width="160" height="100" style="background: #fdf3dc; stroke: #555; stroke-width: 4">
<path d="M55 90h50M80 90V62L100 48" fill="none"/><path d="M88 34l26-16 20 32-40 4z" fill="#e9a820"/></svg>"""
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture
def app(tmp_path):
    """Gives its process, whose `printed` says what it has printed so far."""
    with (log := tmp_path / "app.log").open("w") as output:
        command = [sys.executable, ROOT / "examples/support_app", "--port", "0"]
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, "TMPDIR": str(tmp_path)})
    process.printed = log.read_text
    try:
        until(lambda: "pid is" in log.read_text())
        yield process
    finally:
        process.terminate()
        assert process.wait(60) == 0
    assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=40_000)
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_context(
            viewport={"width": 720, "height": 900}
        )


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def write(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Send").click()


def say(page, text):
    write(page, text)
    expect(page.locator(".unsent")).to_have_count(0)


def says(page, text):
    expect(page.locator(".agent").last).to_contain_text(text)


def bubbles(page):
    return page.locator("#log p").all_text_contents()


def open_links(app, browser):
    """The two shops' pages, and the staff's."""
    pages = [browser.new_page() for _ in range(3)]
    for page, link in zip(pages, re.findall(r"http://\S+", app.printed()), strict=True):
        page.goto(link, timeout=90_000)
    return pages


def refunds_in(tmp_path):
    (shop,) = tmp_path.glob("*/shop.db")
    with closing(sqlite3.connect(shop)) as connection:
        return connection.execute("SELECT tenant, number, cents, approved_by FROM refunds").fetchall()


def approve(card, amount=None):
    if amount:
        button(card, "Edit").click()
        editor = card.get_by_label("Arguments")
        editor.fill(json.dumps({**json.loads(editor.input_value()), "amount": amount}))
    button(card, "Approve").click()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("4242 4242 4242 4242 12/28", "[card ending 4242] 12/28"),
        ("4000.0566.5566.5556", "[card ending 5556]"),
        ("4000\u00a00566\u202f5566\u20095556 123", "[card ending 5556] 123"),
        ("order 2 4000 - 0566 - 5566 - 5556.", "order 2 [card ending 5556]."),
        ("3782 822463 10005/4000056655665556", "[card ending 0005]/[card ending 5556]"),
        ("４０００ ０５６６ ５５６６ ５５５６", "[card ending ５５５６]"),
        ("40 00 05 66 55 66 55 56", "[card ending 5556]"),
        ("parcel 1234567890123, on 2026-12-29 17.24.06, for 199.99", None),
        ("4242 4242 4242 4241", None),
    ],
)
def test_a_card_is_hidden_however_it_is_written(monkeypatch, text, shown):
    monkeypatch.syspath_prepend(ROOT / "examples/support_app")
    assert importlib.import_module("cards").without_cards(text) == (shown or text)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_two_shops_chat_through_a_reload_and_a_killed_worker(app, browser, tmp_path):
    acme, zeta, staff = open_links(app, browser)
    expect(acme.get_by_text("The model is scripted")).to_be_visible()

    say(acme, "Where is order 7? My card is 4000 0566 5566 5556 12/28.")
    expect(acme.locator(".customer")).to_contain_text("[card ending 5556] 12/28.")
    says(acme, "a desk lamp: $240.00 on [card ending 4242], $0.00 refunded.")
    (drawing := browser.new_page()).set_content(LAMP)
    picture = {"name": "lamp.png", "mimeType": "image/png", "buffer": drawing.locator("svg").screenshot()}
    acme.locator("input[type=file]").set_input_files(picture)
    expect(button(acme, "Remove lamp.png")).to_be_visible()
    say(acme, "It arrived like this.")
    says(acme, "added it to your case.")
    expect(acme.get_by_alt_text("Your picture")).to_have_js_property("naturalWidth", 160)

    say(acme, "I would like a refund.")
    says(acme, "Which order is it?")
    say(acme, "7")
    expect(acme.get_by_role("status")).to_contain_text("A colleague is reviewing")
    (turn,) = acme.request.get(f"{acme.url}agent/api/inbox").json()
    approving = f"agent/api/turns/{turn['turn_id']}/approve"
    assert [page.request.post(page.url + approving).status for page in (acme, zeta)] == [403, 404]
    approve(staff.locator(".cards > li", has_text="240.00"), "150")
    says(acme, "Refunded $150.00 on order 7.")

    say(acme, "Please refund order 8 too.")
    expect(staff.get_by_text("310.00")).to_be_visible()
    say(acme, "No, don't: I found the missing part.")
    says(acme, "I have left that order alone.")
    expect(staff.locator(".cards > li").last).to_contain_text("This was settled elsewhere.")
    acme.screenshot(path=tmp_path / "chat.png")

    before = bubbles(acme)
    say(acme, "What is your policy?")
    says(acme, "You may return")
    acme.reload()
    says(acme, "You may return")
    assert "all that we need" not in bubbles(acme)[-1]
    os.kill(int(re.findall(r"pid is (\d+)", app.printed())[-1]), signal.SIGKILL)
    says(acme, "all that we need.")
    *earlier, asked, policy = bubbles(acme)
    assert (earlier, asked, policy.count("You may return")) == (before, "What is your policy?", 1)
    assert len(set(before)) == len(before) == 11 and app.printed().count("pid is") == 2

    say(zeta, MARKUP)
    says(zeta, f"the scripted model of Zeta Teas. You said: {MARKUP}")
    say(zeta, "order 7")
    says(zeta, "a tin of oolong: $18.00 on [card ending 4444], $0.00 refunded.")
    assert len(bubbles(zeta)) == 4 and zeta.locator("#log p *").count() == 0 and zeta.title() == "Zeta Teas support"
    picture = acme.get_by_alt_text("Your picture").get_attribute("src")
    assert zeta.request.get(zeta.url + picture).status == 404 and "oolong" not in str(bubbles(acme))

    assert refunds_in(tmp_path) == [("acme", 7, 15000, "staff")]
    (home,) = tmp_path.glob("*/headway")
    kept = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"card ending 5556" in kept and b"4000 0566" not in kept and b"4242 4242" not in kept


@pytest.mark.slow
def test_money_is_exact_and_each_customer_has_limits(app, browser, tmp_path):
    first, _, staff = open_links(app, browser)
    second = browser.browser.new_context().new_page()
    second.goto(first.url)
    cards = staff.locator(".cards > li")
    for count, page in enumerate((first, second), 1):
        say(page, "Refund order 8")
        expect(cards).to_have_count(count)
    expect(cards.locator("h2")).to_have_text(["support for acme-customer-1", "support for acme-customer-3"])
    approve(cards.nth(0), "199.99")
    says(first, "Refunded $199.99 on order 8.")
    approve(cards.nth(1))
    expect(cards.nth(1)).to_contain_text("did not succeed: Order 8 does not have $310.00 left")
    say(first, "Refund order 8")
    expect(cards.nth(2)).to_contain_text("110.01")
    say(second, f"order {10**23}")
    says(second, "I cannot find that order.")

    write(second, "x" * 10_001)
    expect(second.locator(".unsent")).to_contain_text("at most 10,000 characters")
    button(second, "Move it to the message box").click()
    second.context.set_offline(True)
    write(second, "Sent while offline")
    expect(second.get_by_role("status")).to_contain_text("connection is lost")
    second.context.set_offline(False)
    says(second, "You said: Sent while offline")

    (home,) = tmp_path.glob("*/headway")
    limit = [sys.executable, "-m", "headway", "budget", "acme-customer-3", "--limit", "max_total_tokens=1"]
    subprocess.run(limit, env={**os.environ, "HEADWAY_HOME": str(home)}, check=True)
    say(second, "Hello")
    expect(second.get_by_role("status")).to_contain_text("This needs a colleague")
    expect(cards.last).to_contain_text("LIMIT_REACHED")
    say(first, "Hello")
    says(first, "You said: Hello")
    assert refunds_in(tmp_path) == [("acme", 8, 19999, "staff")]
    app.terminate()  # With three pages open.
    assert app.wait(60) == 0
