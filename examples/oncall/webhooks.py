"""The routes that the alerting system and CI call. Both are safe to call twice, and need no worker to be up."""

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

import headway


class Alert(BaseModel):
    id: str
    summary: str


class JobResult(BaseModel):
    passed: bool
    report: str


def create_app(client: headway.Client) -> FastAPI:
    app = FastAPI()

    @app.post("/alerts")  # In production, check the alerting system's signature here.
    async def alert(alert: Alert) -> dict[str, str]:
        turn = await client.start("oncall", alert.summary, conversation=f"incident-{alert.id}", message_id=alert.id)
        return {"turn_id": turn.turn_id}

    @app.post("/results/{token}")  # The token is all the authentication that this route needs.
    async def result(token: str, result: JobResult) -> dict[str, bool]:
        try:
            return {"took_effect": await client.complete(token, result.report, failed=not result.passed)}
        except headway.NotFound:
            raise HTTPException(404) from None

    return app
