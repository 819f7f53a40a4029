"""Serves the page. Its files hold no data, so they need no user. All that it shows comes from the API."""

from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from markdown_it import MarkdownIt
from pydantic import Field

from headway.serve import _errors
from headway.serve._access import authenticated_router
from headway.serve._api.shapes import Body

_STATIC = Path(__file__).parent / "static"
_MAX_CHARS = 100_000

# Raw HTML stays text. A picture becomes a link, since fetching it would send its host whatever is in its URL.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")

_router = authenticated_router("/api", "the page")


class Texts(Body):
    texts: Annotated[list[str], Field(max_length=200)]


@_router.post("/markdown")
def markdown(given: Texts) -> list[str]:
    """Render Markdown as HTML that is safe to put in a page."""
    if sum(map(len, given.texts)) > _MAX_CHARS:
        raise HTTPException(413, f"The texts are over the limit of {_MAX_CHARS:,} characters together.")
    return [_MARKDOWN.render(text) for text in given.texts]


def add_to(app: FastAPI) -> None:
    app.include_router(_router, responses=_errors.DOCUMENTED)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")
