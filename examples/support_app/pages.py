"""The two pages. Their scripts put all text in as text, and the policy allows no other script."""

import html
import os
from pathlib import Path
from string import Template

from fastapi.responses import HTMLResponse
from tenants import Tenant

STATIC = Path(__file__).parent / "static"


def page(name: str, tenant: Tenant) -> HTMLResponse:
    notice = (
        "The model is scripted: it knows a few phrases, and no AI is involved."
        if os.environ["MODEL_NAME"] == "scripted"
        else ""
    )
    text = Template((STATIC / f"{name}.html").read_text()).substitute(shop=html.escape(tenant.name), notice=notice)
    return HTMLResponse(text, headers={"content-security-policy": "default-src 'self'"})
