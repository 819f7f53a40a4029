"""The web server. It runs no turn itself, so it can restart at any time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import chat
import review
from agent import CONFIG, QUEUE, support
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pages import STATIC
from shop import open_shop
from tenants import TENANTS

import headway

_STATUSES = {headway.NotFound: 404, headway.Conflict: 409, headway.InvalidInput: 400}


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with open_shop() as shop, headway.connect([support], config=CONFIG, task_queue=QUEUE, worker=False) as client:
        for tenant in TENANTS.values():
            await client.set_budget(tenant.budget, max_total_tokens=tenant.tokens)
        yield {"shop": shop, "headway": client}


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.mount("/static", StaticFiles(directory=STATIC))
app.include_router(chat.router)
app.include_router(review.router)


@app.exception_handler(headway.HeadwayError)
def explain(_: Request, error: headway.HeadwayError) -> JSONResponse:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": "Please try again in a moment." if status == 503 else str(error)}, status)
