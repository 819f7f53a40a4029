"""The example application, in a real browser."""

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
from tests.test_visibility import QUIET

LAMP = """<svg width="160" height="100" style="background: #fdf3dc; stroke: #555; stroke-width: 4">
<path d="M55 90h50M80 90V62L100 48" fill="none"/><path d="M88 34l26-16 20 32-40 4z" fill="#e9a820"/></svg>"""
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture
def app(tmp_path):
    """Gives what it has printed so far."""
    with (log := tmp_path / "app.log").open("w") as output:
        command = [sys.executable, ROOT / "examples/support_app", "--port", "0"]
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, "TMPDIR": str(tmp_path)})
    try:
        until(lambda: "pid is" in log.read_text())
        yield log.read_text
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


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".unread")).to_have_count(0)


def says(page, text):
    expect(page.locator(".agent").last).to_contain_text(text)


def bubbles(page):
    return page.locator("#log p").all_text_contents()


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_two_tenants_chat_through_a_reload_and_a_killed_worker(app, browser, tmp_path):
    assert "scripted" in app()
    pages = [browser.new_page() for _ in range(4)]
    for page, link in zip(pages, re.findall(r"http://\S+", app()), strict=True):
        page.goto(link, timeout=90_000)
    acme, acme_review, zeta, zeta_review = pages
    expect(acme.get_by_text("The model is scripted")).to_be_visible()

    say(acme, "Where is order 7? My card is 4000 0566 5566 5556, and the parcel is 1234567890123.")
    expect(acme.locator(".customer")).to_contain_text("[card ending 5556], and the parcel is 1234567890123.")
    says(acme, "a desk lamp: $240 on [card ending 4242], $0 refunded.")
    (drawing := browser.new_page()).set_content(LAMP)
    picture = drawing.locator("svg").screenshot()
    (tmp_path / "picture.png").write_bytes(picture + bytes(6 << 20))
    acme.get_by_label("Picture", exact=True).set_input_files(tmp_path / "picture.png")
    acme.get_by_role("button", name="Send").click()
    expect(acme.get_by_role("alert")).to_contain_text("over 5 MiB")
    (tmp_path / "picture.png").write_bytes(picture)
    acme.get_by_label("Picture", exact=True).set_input_files(tmp_path / "picture.png")
    say(acme, "It arrived like this.")
    says(acme, "added it to your case.")
    expect(acme.get_by_alt_text("Your picture")).to_have_js_property("naturalWidth", 160)

    say(acme, "I would like a refund.")
    says(acme, "Which order is it?")
    say(acme, "7")
    expect(acme.get_by_role("status")).to_contain_text("A colleague is reviewing")
    expect(acme_review.get_by_label("Dollars")).to_have_value("240")
    (call,) = acme_review.request.get(f"{acme_review.url}pending").json()["calls"]
    stolen = {"turn_id": call["turn_id"], "call_id": call["id"], "approve": True}
    assert zeta_review.request.post(f"{zeta_review.url}decisions", data=stolen).status == 404
    assert zeta_review.request.get(f"{zeta_review.url}pending").json()["calls"] == []
    acme_review.get_by_label("Dollars").fill("150")
    acme_review.screenshot(path=tmp_path / "review.png")
    acme_review.get_by_role("button", name="Approve").click()
    says(acme, "Refunded $150 on order 7.")
    expect(acme.get_by_role("status")).to_have_text("")

    say(acme, "Please refund order 8 too.")
    expect(acme_review.get_by_text("Order 8")).to_be_visible()
    say(acme, "No, don't: I found the missing part.")
    says(acme, "I have left that order alone.")
    expect(acme_review.get_by_role("status")).to_contain_text(re.compile(r"0 to review. [1-9][\d,]+ of 2,000,000"))
    acme.screenshot(path=tmp_path / "chat.png")

    before = bubbles(acme)
    say(acme, "What is your policy?")
    says(acme, "You may return")
    acme.reload()
    says(acme, "You may return")
    assert "all that we need" not in bubbles(acme)[-1]
    os.kill(int(re.findall(r"pid is (\d+)", app())[-1]), signal.SIGKILL)
    says(acme, "all that we need.")
    *earlier, asked, policy = bubbles(acme)
    assert (earlier, asked, policy.count("You may return")) == (before, "What is your policy?", 1)
    assert len(set(before)) == len(before) == 11 and app().count("pid is") == 2

    say(zeta, MARKUP)
    says(zeta, f"the scripted model of Zeta Teas. You said: {MARKUP}")
    say(zeta, "order 7")
    says(zeta, "a tin of oolong: $18 on [card ending 4444], $0 refunded.")
    assert len(bubbles(zeta)) == 4 and zeta.locator("#log p *").count() == 0 and zeta.title() == "Zeta Teas support"
    picture = acme.get_by_alt_text("Your picture").get_attribute("src")
    assert zeta.request.get(zeta.url + picture).status == 404 and "oolong" not in str(bubbles(acme))

    (shop,) = tmp_path.glob("*/shop.db")
    with closing(sqlite3.connect(shop)) as connection:
        refunds = connection.execute("SELECT tenant, number, amount, approved_by FROM refunds").fetchall()
    assert refunds == [("acme", 7, 150, "acme-reviewer")]
    kept = b"".join(path.read_bytes() for path in (shop.parent / "headway").rglob("*") if path.is_file())
    assert b"card ending 5556" in kept and b"4000 0566" not in kept and b"4242 4242" not in kept
