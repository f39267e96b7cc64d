"""Stands in for your database. It is in the workers' folder, so it lasts until a restart or an edit of this code."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager


@contextmanager
def transaction(table: str) -> Iterator[sqlite3.Connection]:
    """Several workers may run at once, so each takes the write lock before it reads."""
    with closing(sqlite3.connect("example.db")) as database, database:
        database.execute("BEGIN IMMEDIATE")
        database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        yield database
