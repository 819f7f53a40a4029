"""The web server: each shop's page, with headway's application mounted beside it. It can restart at any time."""

import html
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from string import Template

from agent import CONFIG, QUEUE, support
from cards import without_cards
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from shop import open_shop
from sign_in import user_of
from tenants import TENANTS

import headway
from headway.serve import User, create_app

STATIC = Path(__file__).parent / "static"
MAX_CHARS = 10_000


def check_message(user: User, text: str) -> str:
    """The agent's hook hides cards too, but by then Temporal has recorded the message as it was sent."""
    if len(text) > MAX_CHARS:
        raise headway.Refused(f"A message can have at most {MAX_CHARS:,} characters, and this has {len(text):,}.")
    return without_cards(text)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with open_shop() as shop, headway.connect([support], config=CONFIG, task_queue=QUEUE, worker=False) as client:
        served = create_app(client, authenticate=partial(user_of, shop), check_message=check_message)
        for path in ("/staff", *(f"/{tenant}/agent" for tenant in TENANTS)):  # Each path has its own cookie.
            app.mount(path, served)
        yield {"shop": shop, "headway": client}


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.mount("/static", StaticFiles(directory=STATIC))


@app.get("/")
def first_shop() -> Response:
    return RedirectResponse(f"/{next(iter(TENANTS))}/")


@app.get("/sign-in")
def sign_in_as_staff(token: str) -> Response:
    response = RedirectResponse("/staff/")
    response.set_cookie("staff", token, path="/staff", httponly=True)
    return response


async def customers_page(tenant_id: str, request: Request) -> Response:
    tenant = TENANTS[tenant_id]
    shop = request.state.shop
    customer = shop.customer(request.cookies.get("session", ""))
    if customer is None:
        customer = shop.add_customer(tenant.id)
        await request.state.headway.set_budget(customer.id, max_total_tokens=tenant.tokens_a_customer)
    is_scripted = os.environ["MODEL_NAME"] == "scripted"
    page = Template((STATIC / "chat.html").read_text()).substitute(
        shop=html.escape(tenant.name),
        conversation=customer.conversation,
        notice="The model is scripted: it knows a few phrases, and no AI is involved." if is_scripted else "",
    )
    response = HTMLResponse(page, headers={"content-security-policy": "default-src 'self'"})
    response.set_cookie("session", customer.session, path=f"/{tenant.id}", httponly=True)
    return response


for each in TENANTS:
    app.add_route(f"/{each}/", partial(customers_page, each))
