"""The page, in a real browser."""

import asyncio
import io
import re
import threading

import pytest
from PIL import Image
from playwright.async_api import expect

import headway
from headway.testing import Response, bad_key, call, reply, stall
from tests.rig import agent
from tests.serve.serving import serving

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


async def opened(browser, web, screen, user="root"):
    await browser.add_cookies([{"name": "user", "value": user, "url": web.url}])
    page = await browser.new_page()
    await page.goto(f"{web.url}/#/{screen}")
    return page


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def message_box(page):
    return page.get_by_label("Message", exact=True)


async def say(page, text):
    await message_box(page).fill(text)
    await message_box(page).press("Enter")


async def test_needs_you_keeps_a_decided_card_in_place_with_its_outcome(serve, shop, browser, users):
    async with serve() as web:
        for message, user in (
            ("refund A", "ann"),
            ("refund B", "bob"),
            ("refund C", "ann"),
            (f"refund {MARKUP}", "bob"),
        ):
            last = await web.say(message, user)
        page = await opened(browser, web, "inbox")
        cards = page.locator(".cards > li")
        await expect(cards.locator("dd")).to_have_text(["A", "B", "C", MARKUP])
        await expect(cards.nth(1)).to_contain_text(re.compile(f"{users['bob'].id}.*(just now|minute)"))

        place = await cards.nth(1).bounding_box()
        approve = await button(cards.nth(0), "Approve").bounding_box()
        for _ in range(2):
            await page.mouse.click(approve["x"] + 5, approve["y"] + 5)
            await expect(cards.nth(0)).to_contain_text("and done: Refunded A")
        assert await cards.nth(1).bounding_box() == place and len(shop.refunds) == 1

        await button(cards.nth(1), "Edit").click()
        for arguments, outcome in (
            ("{", "not usable JSON"),
            ('{"order": []}', "was not done"),
            ('{"order": "broken"}', "did not succeed"),
        ):
            await cards.nth(1).get_by_label("Arguments").fill(arguments)
            await button(cards.nth(1), "Approve").click()
            await expect(cards.nth(1).get_by_role("status")).to_contain_text(outcome)

        await cards.nth(2).get_by_label("Reason").fill("Too late")
        await button(cards.nth(2), "Deny").press("Enter")
        await expect(cards.nth(2)).to_contain_text(f"Denied by {users['root'].id}")
        await web.client.turn(last["turn_id"]).deny(by="a colleague")
        await expect(cards.nth(3)).to_contain_text("Denied by a colleague")
        assert await page.locator("main img, main b").count() == 0
        await button(page, "Clear decided").click()
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert [order for order, *_ in shop.refunds] == ["A"] and "Too late" in str(
        [r.results for r in serve.model.requests]
    )


async def test_needs_you_answers_resumes_and_cancels(serve, browser):
    def look(n: int) -> str:
        return f"page {n}"

    def model(request):
        if request.user_messages[0] == "ask":
            return f"Order {request.results[0]}" if request.results else call("ask_user", question="Which order?")
        return "Finished." if "Wrap up" in request.last_message else call("look", n=len(request.results))

    async with serve(model, tools=[look, "ask_user"], fields={"limits": {"max_steps": 2}}) as web:
        page = await opened(browser, web, "inbox")
        cards = page.locator(".cards > li")
        for count, message in enumerate(("ask", "read", "read"), 1):
            await web.say(message)
            await expect(cards).to_have_count(count)
        await expect(page).to_have_title("(3) headway")
        await cards.nth(0).get_by_label("Answer").press_sequentially("7")  # `fill` would not press the keys.
        await cards.nth(1).get_by_label("Guidance").press_sequentially("Wrap up")
        await page.keyboard.press("Tab")
        await expect(button(cards.nth(1), "Resume")).to_be_focused()
        await page.reload()
        await cards.nth(0).get_by_label("Answer").press("Enter")
        await expect(cards.nth(0)).to_contain_text("The agent answered: Order 7")
        await expect(cards.nth(1)).to_contain_text("LIMIT_REACHED")
        await cards.nth(1).get_by_label("Limits").fill("max_steps=5")
        await button(cards.nth(1), "Resume").click()
        await expect(cards.nth(1)).to_contain_text("The agent answered: Finished.")
        page.once("dialog", lambda dialog: dialog.accept())
        await button(cards.nth(2), "Cancel turn").click()
        await expect(page).to_have_title("headway")


async def test_a_decision_while_offline_or_signed_out_says_so_and_can_be_made_again(serve, shop, browser):
    async with serve() as web:
        await web.say("refund A")
        page = await opened(browser, web, "inbox")
        await expect(button(page, "Approve")).to_be_visible()
        await browser.set_offline(True)
        await button(page, "Approve").click()
        await expect(page.get_by_role("status")).to_contain_text("did not answer")
        await expect(page.get_by_role("alert")).to_contain_text("connection is lost")
        await browser.clear_cookies()
        await browser.set_offline(False)
        await expect(page.get_by_role("alert")).to_contain_text("not signed in")
        await button(page, "Approve").click()
        await expect(page.get_by_role("status")).to_contain_text("That was not done. Sign in first.")
        await page.get_by_label("Token").fill("root")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_be_hidden()
        await button(page, "Approve").click()
        await expect(page.get_by_role("status")).to_contain_text("Refunded A")


async def test_chat_shows_markdown_reasoning_calls_and_files_and_edits_and_regenerates(serve, shop, browser):
    text = f"**Bold** {MARKUP}\n\n![p](https://evil.example/p.png) [x](javascript:alert(1))"
    drawing = io.BytesIO()
    Image.new("RGB", (40, 30), "red").save(drawing, "PNG")

    def model(request):
        return reply(text, reasoning="Let me think.") if len(request.user_messages) == 1 else shop.model(request)

    async with serve(model) as web:
        page = await opened(browser, web, "chat", "ann")
        files = page.locator("input[type=file]")
        await files.set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"x"})
        await expect(page.locator(".composer .problem")).to_contain_text("notes.txt is not a PNG")
        await files.set_input_files({"name": "red.png", "mimeType": "image/png", "buffer": drawing.getvalue()})
        await expect(button(page, "Remove red.png")).to_be_visible()
        await say(page, MARKUP)
        await expect(page.locator(".agent strong")).to_have_text("Bold")
        await expect(page.get_by_alt_text("red.png")).to_have_js_property("naturalWidth", 40)
        await expect(page.get_by_text("Let me think.")).to_be_hidden()
        await page.get_by_text("Reasoning").click()
        await expect(page.get_by_text("Let me think.")).to_be_visible()
        assert await page.locator(".agent img, main b, a[href^=javascript]").count() == 0
        await expect(page.get_by_role("link", name="Usage")).to_be_hidden()

        await say(page, "ask")
        await expect(page.locator(".agent").last).to_have_text("Which order?")
        await say(page, "7")
        await expect(page.locator(".agent").last).to_contain_text("Done: 7")
        await page.locator(".user").last.get_by_role("button", name="Edit").click()
        await page.get_by_label("Edited message").fill("8")
        await button(page, "Save and send").click()
        await expect(page.locator(".agent").last).to_contain_text("Done: 8")
        await say(page, "refund A and B")
        approve = button(page, "Approve")
        await approve.click()
        await expect(page.locator(".decision dd")).to_have_text("B")
        await button(page, "Deny").click()
        await expect(page.locator(".call .badge")).to_have_text(["Done", "Denied"])

        await button(page, "Regenerate").click()
        await expect(page.locator(".decision")).to_contain_text("the agent called refund(order='A')")
        await page.locator(".user").last.get_by_role("button", name="Edit").click()
        await page.keyboard.press("Control+a")
        await page.keyboard.type("Never mind")
        await button(page, "Save and send").click()
        await expect(page.locator(".agent").last).to_contain_text("to Never mind")
        await page.reload()
        await expect(page.locator(".bubble")).to_have_text([MARKUP, "ask", "8", "Never mind"])
        await expect(page.locator(".conversations .title")).to_have_text([MARKUP])
    assert len(shop.refunds) == 1


async def test_chat_stops_a_model_that_hangs_and_recovers_from_one_that_fails(serve, browser):
    cut = Response(text="Never shown for long", finish="cut", pause=0.2)
    async with serve(stall("So far so good. "), cut, "Whole.", bad_key(), "Better.") as web:
        page = await opened(browser, web, "chat", "bob")
        await say(page, "Hi")
        await expect(page.locator(".agent")).to_contain_text("So far so good.")
        await page.reload()
        await button(page, "Stop").click()
        await expect(page.get_by_text("Stopped here.")).to_be_visible()
        await say(page, "Again")
        await expect(page.locator(".agent .markdown")).to_have_text(["So far so good.", "Whole."])
        await say(page, "Once more")
        await expect(page.locator(".decision")).to_contain_text("The model is not available just now.")
        assert "API key" not in await page.content()
        await button(page, "Resume").click()
        await expect(page.locator(".agent").last).to_contain_text("Better.")


async def test_nothing_that_was_typed_is_lost_or_sent_twice(serve, browser):
    def check_message(user, text):
        if "rude" in text:
            raise headway.Refused("Please be kind.")
        return text

    async with serve(check_message=check_message) as web:
        page = await opened(browser, web, "chat", "ann")
        await say(page, "  ")
        await message_box(page).fill("one")
        await button(page, "Send").dblclick()
        await expect(page.locator(".agent")).to_have_count(1)
        await say(page, "x" * 100_001)
        await expect(page.locator(".composer .problem")).to_contain_text("100,000")
        await say(page, "rude")
        await button(page, "Move it to the message box").click()
        await expect(message_box(page)).to_have_value(re.compile("^rude"))

        await browser.set_offline(True)
        for text in ("two", "three"):
            await say(page, text)
        await expect(page.get_by_role("alert").first).to_contain_text("connection is lost")
        await browser.set_offline(False)
        await expect(page.locator(".unsent")).to_have_count(0)

        await page.route("**/api/turns", lambda route: route.abort())
        for text in ("four", "five"):
            await say(page, text)
        await message_box(page).fill("a draft")
        await page.reload()
        await page.unroute("**/api/turns")
        await expect(page.locator(".user:not(.unsent) .bubble")).to_have_text(["one", "two", "three", "four", "five"])
        await expect(page.locator(".agent").last).to_contain_text("Answer 5 to five")
        await expect(message_box(page)).to_have_value("a draft")


async def test_a_reader_who_has_scrolled_up_stays_there_and_seven_tabs_still_send(serve, browser):
    go = threading.Event()
    long = "\n\n".join(f"Paragraph {n} is here." for n in range(80))
    async with serve(
        reply(long, pause=0.002), lambda _: go.wait(60) and reply(long.replace("Para", "Mono")), "Sent."
    ) as web:
        page = await opened(browser, web, "chat", "ann")
        await say(page, "Hi")
        await expect(page.get_by_text("Paragraph 79 is here.")).to_be_in_viewport()
        await say(page, "More")
        await expect(page.get_by_role("status")).to_have_text("Working")
        await page.locator(".scroller").evaluate("(scroller) => (scroller.scrollTop = 200)")
        go.set()
        await expect(page.get_by_text("Monograph 79 is here.", exact=True)).to_be_attached()
        assert await page.locator(".scroller").evaluate("(scroller) => scroller.scrollTop") == 200

        tabs = [await opened(browser, web, page.url.partition("#/")[2], "ann") for _ in range(6)]
        await asyncio.gather(*(expect(tab.locator(".agent")).to_have_count(2) for tab in tabs))
        await say(page, "Still there?")
        for tab in (page, tabs[0], tabs[-1]):
            await expect(tab.locator(".agent").last).to_contain_text("Sent.")


async def test_a_turn_and_usage_are_drawn_and_every_screen_fits_a_phone(browser, connect, scripted):
    @headway.tool(effect="read")
    def look() -> str:
        return "x" * 8000

    def model(request):
        if "helper" not in request.tools:
            return "Found." if request.results else call("look")
        return [call("helper", task="Find"), call("look"), call("look"), "Done."][len(request.results)]

    lead = agent(look, subagents=[headway.Agent(name="helper", tools=[look])])
    config = {"models": {"a/m": {"price": {"input": 100, "output": 100}}}}
    connecting = connect(lead, a=scripted(model), config=config)
    async with serving(connecting, temporal_ui="http://127.0.0.1:8233/") as web:
        await web.client.set_budget("monthly", max_cost_usd=50)
        turn = await web.say("x" * 300)
        page = await opened(browser, web, "turns")
        await page.locator(f"a[href$='{turn['turn_id']}']").click()
        cost = turn["usage"]["cost_usd"] + turn["subagent_usage"]["cost_usd"]
        await expect(page.locator(".figures dd").first).to_have_text(f"${cost:.{4 if cost < 1 else 2}f}")
        await expect(page.locator(".call .badge")).to_have_text(["Done", "Done", "Repeat, reused"])
        await expect(page.get_by_role("link", name="Temporal UI")).to_have_attribute(
            "href", f"http://127.0.0.1:8233/namespaces/default/workflows/{turn['turn_id']}"
        )
        widths = [(await bar.bounding_box())["width"] for bar in await page.locator(".bar").all()]
        assert len(widths) == 4 and widths[1] * 2 < widths[2]
        await page.get_by_text("Sub-agent helper").click()
        await expect(page.locator(".subagent .bar")).to_have_count(2)

        await page.get_by_role("link", name="Usage").click()
        await expect(page.locator(".columns [role=img]")).to_have_count(1)
        await expect(page.locator(".meter .name")).to_have_text(["a", "monthly"])
        await page.get_by_label("Group by").select_option("agent")
        await expect(page.locator(".meter .name")).to_have_text(["default", "helper", "monthly"])
        await expect(page.locator(".row")).to_contain_text("Healthy")

        await page.set_viewport_size({"width": 360, "height": 700})
        await page.goto(f"{web.url}/#/chat/%E0")
        await expect(message_box(page)).to_be_visible()
        screens = {
            "usage": ".meter",
            "inbox": ".empty",
            f"turns/{turn['turn_id']}": ".bar",
            f"chat/{turn['conversation_id']}": ".call",
        }
        for screen, content in screens.items():
            await page.goto(f"{web.url}/#/{screen}")
            await expect(page.locator(content).first).to_be_visible()
            overflows = (
                "[...document.querySelectorAll('html, main, .scroller')].some((e) => e.scrollWidth > e.clientWidth)"
            )
            assert not await page.evaluate(overflows), screen
        await expect(message_box(page)).to_be_hidden()  # It is another user's conversation.


async def test_a_wait_that_a_message_has_interrupted_is_still_shown_as_waiting(serve, browser):
    async with serve(call("sleep", seconds=3600, reason="the rollout"), "Still on it.", tools=["sleep"]) as web:
        page = await opened(browser, web, "chat", "ann")
        await say(page, "Watch it")
        await expect(page.locator(".call .badge")).to_have_text("Waiting")
        await say(page, "Hello?")
        await expect(page.get_by_text("Still waiting for")).to_be_visible()
        await expect(page.locator(".call .badge")).to_have_text("Waiting")
