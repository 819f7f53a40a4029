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
    """Sets the prompt's output limit and answer schema. `without` names features that the model has refused."""
    prompt = measured.prompt
    required = dialect_of(endpoint).NEEDS_OUTPUT_LIMIT
    limits = turn.spec.settings.limits
    modest = "long_output" in without
    limit = output_limit.choose(measured, limits, endpoint.name, endpoint.model.settings, required, modest)
    native = endpoint.native_output and "schema" not in without and not prompt.is_summary
    return replace(prompt, max_output_tokens=limit, output_schema=turn.spec.output_schema if native else None)


async def with_file_data(runtime: Runtime, turn: StoredTurn, prompt: Prompt) -> Prompt:
    """Loads the prompt's files from the store, as base64."""
    digests = {file.digest for file in prompt.files}
    if not digests:
        return prompt
    stored = await runtime.ledger.read_files(turn.root_conversation_id, digests)
    if set(stored) != digests:
        raise StoreBehind("a file of the conversation")

    def encode() -> dict[str, str]:
        return {digest: base64.b64encode(data).decode() for digest, data in stored.items()}

    return replace(prompt, data=await asyncio.to_thread(encode))


def features_of(prompt: Prompt, turn: StoredTurn, endpoint: Endpoint, measured: MeasuredPrompt) -> set[Feature]:
    """Gives the optional features that the request uses, and could be sent again without."""
    used: set[Feature] = {file.kind for file in prompt.files}
    limits = turn.spec.settings.limits
    settings = endpoint.model.settings
    modest = output_limit.choose(measured, limits, endpoint.name, settings, True, True)
    if (prompt.max_output_tokens or 0) > (modest or 0) and not output_limit.is_fixed(limits, settings):
        used.add("long_output")
    if prompt.output_schema:
        used.add("schema")
    return used
