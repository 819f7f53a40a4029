"""Serves agents over HTTP: a JSON API, the Vercel AI SDK, AG-UI, MCP, and a page for people."""

import headway

try:
    from headway.serve._app import create_app
    from headway.serve._user import User
except ModuleNotFoundError as error:
    raise headway.InvalidInput(
        f"serving over HTTP needs {error.name}; in a clone of headway, run `pip install '.[serve]'`"
    ) from None

__all__ = ["User", "create_app"]
