"""A stand-in for your database: customers, orders and refunds. Money is stored in cents, so that it stays exact."""

import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

_SCHEMA = """
CREATE TABLE IF NOT EXISTS customers (number INTEGER PRIMARY KEY, tenant, session UNIQUE, conversation);
CREATE TABLE IF NOT EXISTS orders (tenant, number, item, cents, card, PRIMARY KEY (tenant, number));
CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, tenant, number, cents, approved_by);
INSERT OR IGNORE INTO orders VALUES
    ('acme', 7, 'a desk lamp', 24000, '4242 4242 4242 4242'),
    ('acme', 8, 'a floor lamp', 31000, '4242 4242 4242 4242'),
    ('acme', 9, 'two bulbs', 1200, '4242 4242 4242 4242'),
    ('zeta', 7, 'a tin of oolong', 1800, '5555 5555 5555 4444');
"""
_REFUNDED = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE tenant = ?1 AND number = ?2"


@dataclass(frozen=True)
class Customer:
    number: int
    tenant: str
    session: str  # The secret in their cookie.
    conversation: str

    @property
    def id(self) -> str:
        return f"{self.tenant}-customer-{self.number}"


@dataclass(frozen=True)
class Shop:
    path: Path

    def customer(self, session: str) -> Customer | None:
        rows = self._run("SELECT * FROM customers WHERE session = ?", session)
        return Customer(*rows[0]) if rows else None

    def add_customer(self, tenant: str) -> Customer:
        values = tenant, secrets.token_hex(16), f"support-{secrets.token_hex(16)}"
        return Customer(*self._run("INSERT INTO customers VALUES (NULL, ?, ?, ?) RETURNING *", *values)[0])

    def order(self, tenant: str, number: int) -> dict[str, Any] | None:
        query = f"SELECT item, card, cents, ({_REFUNDED}) FROM orders WHERE tenant = ?1 AND number = ?2"
        for item, card, cents, refunded in self._run(query, tenant, number):
            amounts = {"total": cents, "refunded": refunded, "left": cents - refunded}
            in_dollars = {name: str(Decimal(amount).scaleb(-2)) for name, amount in amounts.items()}
            return {"number": number, "item": item, "card": card, **in_dollars}
        return None

    def refund(self, key: str, tenant: str, number: int, dollars: Decimal, approved_by: str | None) -> bool:
        """Returns whether it is made. One key makes one refund, and an order's refunds never pass its total."""
        self._run(
            f"""INSERT OR IGNORE INTO refunds SELECT ?3, tenant, number, ?4, ?5 FROM orders
            WHERE tenant = ?1 AND number = ?2 AND cents >= ?4 + ({_REFUNDED})""",
            *(tenant, number, key, int(dollars * 100), approved_by),
        )
        return bool(self._run("SELECT 1 FROM refunds WHERE key = ?", key))

    def _run(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement, values).fetchall()


@asynccontextmanager
async def open_shop() -> AsyncIterator[Shop]:
    path = Path(os.environ["SHOP_DATABASE"])
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(_SCHEMA)
    yield Shop(path)
