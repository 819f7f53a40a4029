"""The application's own database: orders and refunds, and what its chat page needs to find again."""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (tenant, number, item, total, card, PRIMARY KEY (tenant, number));
CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, tenant, number, amount, approved_by);
CREATE TABLE IF NOT EXISTS turns (conversation, id, UNIQUE (conversation, id));
CREATE TABLE IF NOT EXISTS pictures (conversation, digest, media_type, data, PRIMARY KEY (conversation, digest));
INSERT OR IGNORE INTO orders VALUES
    ('acme', 7, 'a desk lamp', 240, '4242 4242 4242 4242'),
    ('acme', 8, 'a floor lamp', 310, '4242 4242 4242 4242'),
    ('acme', 9, 'two bulbs', 12, '4242 4242 4242 4242'),
    ('zeta', 7, 'a tin of oolong', 18, '5555 5555 5555 4444');
"""


@dataclass(frozen=True)
class Shop:
    path: Path

    def order(self, tenant: str, number: int) -> dict[str, Any] | None:
        refunded = "SELECT total(amount) FROM refunds r WHERE (r.tenant, r.number) = (o.tenant, o.number)"
        rows = self._run(
            f"SELECT *, ({refunded}) AS refunded FROM orders o WHERE tenant = ? AND number = ?", tenant, number
        )
        return dict(rows[0]) if rows else None

    def refund(self, key: str, tenant: str, number: int, amount: float, approved_by: str | None) -> bool:
        """Returns whether it is made. One key makes one refund, and an order's refunds never pass its total."""
        self._run(
            """INSERT OR IGNORE INTO refunds SELECT ?1, tenant, number, ?4, ?5 FROM orders
            WHERE tenant = ?2 AND number = ?3
            AND total >= ?4 + (SELECT total(amount) FROM refunds WHERE tenant = ?2 AND number = ?3)""",
            *(key, tenant, number, amount, approved_by),
        )
        return bool(self._run("SELECT 1 FROM refunds WHERE key = ?", key))

    def add_turn(self, conversation: str, turn_id: str) -> None:
        self._run("INSERT OR IGNORE INTO turns VALUES (?, ?)", conversation, turn_id)

    def nth_turn(self, conversation: str, n: int) -> str | None:
        rows = self._run("SELECT id FROM turns WHERE conversation = ? ORDER BY rowid LIMIT 1 OFFSET ?", conversation, n)
        return rows[0]["id"] if rows else None

    def add_picture(self, conversation: str, digest: str, media_type: str, data: bytes) -> None:
        self._run("INSERT OR IGNORE INTO pictures VALUES (?, ?, ?, ?)", conversation, digest, media_type, data)

    def picture(self, conversation: str, digest: str) -> sqlite3.Row | None:
        rows = self._run("SELECT * FROM pictures WHERE conversation = ? AND digest = ?", conversation, digest)
        return rows[0] if rows else None

    def _run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(statement, values).fetchall()


@asynccontextmanager
async def open_shop() -> AsyncIterator[Shop]:
    with closing(sqlite3.connect(path := Path(os.environ["SHOP_DATABASE"]))) as connection:
        connection.executescript(_SCHEMA)
    yield Shop(path)
