"""The share of a long turn's input that a provider could read from its prompt cache."""

import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import headway
from headway.testing import ScriptedProvider
from tests.activities.model.prefix_cache import MODELS, long_turn, share_cached
from tests.rig import TemporalServer


async def prompt_cache(folder: Path) -> AsyncIterator[str]:
    with TemporalServer(folder) as server:

        def connect(agent: headway.Agent, a: ScriptedProvider, config: dict[str, Any]) -> Any:
            queue = uuid.uuid4().hex
            tables = {**config, "providers": {"a": a.config}}
            store = f"sqlite:///{folder / queue}.db"
            return headway.connect(
                [agent], config=tables, address=server.address, store=store, task_queue=queue, worker=True
            )

        for dialect in MODELS:
            account = await long_turn(connect, dialect)
            lost_at = [row.step for row in account.requests if row.cache_lost]
            yield (
                f"{dialect}: {share_cached(account):.1%} of {account.usage.input_tokens:,} tokens, "
                f"{account.usage.compactions} compaction(s), lost at steps {lost_at}"
            )
