"""Fits a turn's context to one model: the files that it takes, its output limit and its answer's schema."""

import asyncio
import base64
from collections.abc import Collection
from dataclasses import replace

from headway._setup.providers import Endpoint
from headway._types.errors import StoreBehind
from headway._types.failure import Feature
from headway._types.prompt import Prompt
from headway._types.stored import StoredTurn
from headway.activities.model.dialects import dialect_of
from headway.activities.runtime import Runtime
from headway.policies.context.compaction import MeasuredPrompt
from headway.policies.models import output_limit


def fitted(turn: StoredTurn, endpoint: Endpoint, measured: MeasuredPrompt, without: Collection[Feature] = ()) -> Prompt:
    prompt, required = measured.prompt, dialect_of(endpoint).NEEDS_OUTPUT_LIMIT
    limits, modest = turn.spec.settings.limits, "long_output" in without
    limit = output_limit.choose(measured, limits, endpoint.name, endpoint.model.settings, required, modest)
    native = endpoint.native_output and "schema" not in without and not prompt.is_summary
    return replace(prompt, max_output_tokens=limit, output_schema=turn.spec.output_schema if native else None)


async def with_file_data(runtime: Runtime, turn: StoredTurn, prompt: Prompt) -> Prompt:
    if not (digests := {file.digest for file in prompt.files}):
        return prompt
    if set(stored := await runtime.ledger.read_files(turn.root_conversation_id, digests)) != digests:
        raise StoreBehind("a file of the conversation")
    return replace(
        prompt, data=await asyncio.to_thread(lambda: {d: base64.b64encode(data).decode() for d, data in stored.items()})
    )


def features_of(prompt: Prompt, turn: StoredTurn, endpoint: Endpoint, measured: MeasuredPrompt) -> set[Feature]:
    """What a request could do without."""
    used: set[Feature] = {file.kind for file in prompt.files}
    modest = output_limit.choose(
        measured, turn.spec.settings.limits, endpoint.name, endpoint.model.settings, True, True
    )
    if (prompt.max_output_tokens or 0) > (modest or 0) and not output_limit.is_fixed(
        turn.spec.settings.limits, endpoint.model.settings
    ):
        used.add("long_output")
    return used | {"schema"} if prompt.output_schema else used
