"""Where SQLite and PostgreSQL differ."""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, Dialect, Text, TypeDecorator, literal
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class _TextWithoutNul(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\0")


# Sorted by bytes in both, which ranges of ids rely on. PostgreSQL refuses NUL in text.
PlainText = Text().with_variant(_TextWithoutNul(collation="C"), "postgresql")


class _Glob(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Glob)
def _as_glob(element: _Glob, compiler: Any, **options: Any) -> str:
    column, pattern = (compiler.process(each, **options) for each in element.clauses)
    return f"({column} GLOB {pattern})"


@compiles(_Glob, "postgresql")
def _as_like(element: _Glob, compiler: Any, **options: Any) -> str:
    column, pattern = (compiler.process(each, **options) for each in element.clauses)
    return f"({column} LIKE translate(replace({pattern}, '_', '\\_'), '*?', '%%_'))"


def glob(column: ColumnElement[str], pattern: str) -> ColumnElement[bool]:
    """For patterns of names, with `*` and `?`."""
    return _Glob(column, literal(pattern, Text))
