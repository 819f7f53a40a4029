"""Fits a turn's context to one model: the files that it takes, its output limit and its answer's schema."""

import asyncio
import base64
from collections.abc import Collection, Sequence
from dataclasses import replace

from headway._setup.endpoint import Endpoint
from headway._types.errors import StoreBehind
from headway._types.failure import Feature, Suspect
from headway._types.files import FileRef
from headway._types.prompt import Prompt, files_of
from headway._types.stored import StoredTurn
from headway._types.text import digest
from headway.activities.model import pictures
from headway.activities.model.dialects import dialect_of
from headway.activities.runtime import Runtime
from headway.policies.context.compaction import MeasuredPrompt
from headway.policies.context.transcript import Context
from headway.policies.models import omissions, output_limit


def fitted(turn: StoredTurn, endpoint: Endpoint, measured: MeasuredPrompt, without: Collection[Feature] = ()) -> Prompt:
    """Sets the prompt's output limit and answer schema. `without` names features that the model has refused."""
    prompt = measured.prompt
    dialect = dialect_of(endpoint)
    required = dialect.needs_output_limit(endpoint)
    limits = turn.spec.settings.limits
    modest = "long_output" in without
    limit = output_limit.choose(measured, limits, endpoint.name, dialect.output_settings(endpoint), required, modest)
    native = endpoint.native_output and "schema" not in without and not prompt.is_summary
    schema = turn.spec.output_schema if native else None
    cache_key = digest(turn.view.conversation_id, length=32)
    return replace(prompt, max_output_tokens=limit, output_schema=schema, cache_key=cache_key)


async def with_file_data(runtime: Runtime, turn: StoredTurn, prompt: Prompt) -> Prompt:
    """Loads the prompt's files from the store, as base64."""
    if not prompt.files:
        return prompt
    stored = await _read(runtime, turn, prompt.files)
    to_scale = {file.digest for file in prompt.files if file.kind == "image"}

    def encode() -> dict[str, str]:
        return {
            digest: base64.b64encode(pictures.scaled_to_fit(digest, data) if digest in to_scale else data).decode()
            for digest, data in stored.items()
        }

    return replace(prompt, data=await asyncio.to_thread(encode))


async def without_refused(
    runtime: Runtime, turn: StoredTurn, context: Context, model: str, suspects: Sequence[Suspect] = ()
) -> omissions.Reduced:
    """Leaves out what the model has refused. Pictures are decoded to find a damaged one only after a refusal."""
    damaged: list[str] = []
    if "image" in suspects:
        shown = [file for unit in context.units for file in files_of(unit.item) if file.kind == "image"]
        async with runtime.file_memory.reserved(sum(file.size for file in shown)):
            stored = await _read(runtime, turn, shown)
            damaged = await asyncio.to_thread(
                lambda: [key for key, data in stored.items() if pictures.is_damaged(data)]
            )
    return omissions.reduce(context, model, suspects, damaged)


async def _read(runtime: Runtime, turn: StoredTurn, files: Sequence[FileRef]) -> dict[str, bytes]:
    digests = {file.digest for file in files}
    stored = await runtime.read_files(turn, digests)
    if set(stored) != digests:
        raise StoreBehind("a file of the conversation")
    return stored


def features_of(prompt: Prompt, turn: StoredTurn, endpoint: Endpoint, measured: MeasuredPrompt) -> set[Feature]:
    """Gives the optional features that the request uses, and could be sent again without."""
    used: set[Feature] = {file.kind for file in prompt.files}
    limits = turn.spec.settings.limits
    settings = dialect_of(endpoint).output_settings(endpoint)
    modest = output_limit.choose(measured, limits, endpoint.name, settings, True, True)
    if (prompt.max_output_tokens or 0) > (modest or 0) and not output_limit.is_fixed(limits, settings):
        used.add("long_output")
    if prompt.output_schema:
        used.add("schema")
    return used
