"""What Claude needs in every dialect that serves it: its thinking, its schemas, and the marks for its prompt cache."""

import re
from collections.abc import Mapping
from typing import Any

from headway._setup.endpoint import Endpoint
from headway._types.prompt import Prompt
from headway.activities.model.dialects.writing import Json, merged
from headway.policies.models import schemas

_SMALLEST_BUDGET = 1024
_BUDGETS = {"low": 2048, "medium": 8192, "high": 24_576}
_NEEDS_A_BUDGET = re.compile(r"claude-(3|(opus|sonnet|haiku)-4($|[-@]20|[-.][0-5](?!\d)))")  # Before 4.6.
_ALWAYS_THINKS = re.compile(r"claude-(opus-5[-.][5-9](?!\d)|sonnet-5[-.][6-9](?!\d)|fable|mythos)")


def is_claude(endpoint: Endpoint) -> bool:
    return "claude" in endpoint.model_name.lower()


def with_effort(endpoint: Endpoint, settings: Mapping[str, Any]) -> Json:
    """Adds `reasoning_effort` in Claude's form. A `thinking` in the settings is kept as it is, and not merged."""
    fields = _effort_fields(endpoint)
    if "thinking" in settings:
        fields.pop("thinking", None)
    return merged(fields, settings)


def _effort_fields(endpoint: Endpoint) -> Json:
    effort = endpoint.model.reasoning_effort
    if effort is None:
        return {}
    if effort == "none" and _ALWAYS_THINKS.search(endpoint.model_name):
        return {"output_config": {"effort": "low"}}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if _NEEDS_A_BUDGET.search(endpoint.model_name):
        return {"thinking": {"type": "enabled", "budget_tokens": _BUDGETS[effort]}}
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def with_thinking_that_fits(fields: Json, max_tokens: int, began_with_thinking: bool) -> Json:
    """Lowers or removes a thinking budget that Claude would refuse."""
    thinking = fields.get("thinking")
    if not (isinstance(thinking, Mapping) and thinking.get("type") == "enabled"):
        return fields
    if thinking.get("budget_tokens", 0) >= max_tokens:  # A person set the output limit, so the budget gives way.
        thinking = {**thinking, "budget_tokens": max_tokens * 3 // 4}
        began_with_thinking &= thinking["budget_tokens"] >= _SMALLEST_BUDGET
    if not began_with_thinking:  # With a budget, an open run of calls must begin with this model's own thinking.
        return {name: value for name, value in fields.items() if name != "thinking"}
    return {**fields, "thinking": thinking}


def answer_schema(prompt: Prompt) -> Json | None:
    """Gives the answer's schema in the form that Claude can enforce, or None if there is no such form."""
    if not prompt.output_schema:
        return None
    return schemas.strict(prompt.output_schema, every_property_required=False, recursion=False)


def cache_control(endpoint: Endpoint) -> Json | None:
    """Gives the mark for a block, or None with `cache = "none"`. Claude refuses marks whose lifetimes disagree."""
    whole_request = endpoint.model.settings.get("cache_control")
    lifetime = endpoint.model.cache or (whole_request.get("ttl") if isinstance(whole_request, Mapping) else None)
    if lifetime == "none":
        return None
    return {"type": "ephemeral", "ttl": "1h"} if lifetime == "1h" else {"type": "ephemeral"}
