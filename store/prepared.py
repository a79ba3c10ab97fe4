"""Statements that every turn runs. Compiled once, they take plain rows."""

from collections.abc import Iterable, Sequence
from itertools import batched
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Delete, Insert, TypeDecorator, Update
from sqlalchemy.sql.compiler import SQLCompiler

_ROWS_AT_ONCE = 10_000  # bounds the memory of a big day


class Prepared:
    def __init__(
        self, connection: Connection, statement: Insert | Update | Delete, names: Sequence[str]
    ) -> None:
        """Each row gives these columns and parameters, in this order."""
        style = "qmark" if connection.dialect.positional else "format"
        dialect = type(connection.dialect)(paramstyle=style)  # type: ignore[call-arg]
        columns = [name for name in names if name in statement.table.c]
        compiled = statement.compile(dialect=dialect, column_keys=columns, for_executemany=True)
        assert isinstance(compiled, SQLCompiler) and compiled.positiontup
        self._connection, self._sql = connection, str(compiled)
        order = [names.index(name) for name in compiled.positiontup]
        self._arrange = None if order == list(range(len(names))) else itemgetter(*order)
        kinds = (compiled.binds[name].type.dialect_impl(dialect) for name in compiled.positiontup)
        self._own_types = {at: it for at, it in enumerate(kinds) if isinstance(it, TypeDecorator)}

    def run(self, rows: Iterable[tuple[Any, ...]]) -> None:
        if self._arrange:
            rows = map(self._arrange, rows)
        if self._own_types:
            rows = map(self._convert, rows)
        for chunk in batched(rows, _ROWS_AT_ONCE, strict=False):
            self._connection.exec_driver_sql(self._sql, list(chunk))

    def _convert(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        values = list(row)
        for at, kind in self._own_types.items():
            values[at] = kind.process_bind_param(values[at], self._connection.dialect)
        return tuple(values)
