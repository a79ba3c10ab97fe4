"""Marks on the types of definitions, which tell the reader how users write a value."""

from msgspec import Struct


class Form(Struct, frozen=True):
    """The value is written in one of the forms that `language.py` lists."""

    name: str


class Between(Struct, frozen=True):
    low: float
    high: float = 999_999_999


class NameIn(Struct, frozen=True):
    """The value is the name of something that this section defines."""

    section: str


class NotEmpty(Struct, frozen=True):
    """An empty list here would mean something that nobody intends, such as every day."""
