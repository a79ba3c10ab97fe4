"""AND, OR and brackets: over conditions, and over comparisons of an exit code."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product

from .parts import UnconvertibleError

MOST_CLAUSES = 64
_DEEPEST = 20
_CODES = range(256)
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    spelling: compare
    for spellings, compare in (
        ("= == EQ", operator.eq),
        ("!= <> ! NE", operator.ne),
        ("< LT", operator.lt),
        ("<= LE", operator.le),
        ("> GT", operator.gt),
        (">= GE", operator.ge),
    )
    for spelling in spellings.split()
}
_COMPARISON = re.compile(r"(?:RC|COMPSTAT) *([<>=!]{1,2}|EQ|NE|[LG][TE]) *(-?[0-9]{1,9}|EVEN|ODD)")


def clauses[T](tokens: Sequence[T | str]) -> list[list[T]]:
    """Lists of terms, of which each needs one to hold. Strings are (, ), AND and OR."""
    left = list(reversed(tokens))

    def term(depth: int) -> list[list[T]]:
        token = left.pop() if left else ")"
        if not isinstance(token, str):
            return [[token]]
        if token == "(" and depth < _DEEPEST:
            inside = group(depth + 1)
            if left and left.pop() == ")":
                return inside
        raise UnconvertibleError("its AND, OR and brackets do not fit together")

    def group(depth: int) -> list[list[T]]:
        found, joints = term(depth), set()
        while left and left[-1] in ("AND", "OR"):
            joints.add(joint := left.pop())
            following = term(depth)
            if len(joints) > 1:
                raise UnconvertibleError("it mixes AND with OR, and no brackets say which is first")
            if joint == "AND":
                found += following
            elif len(found) * len(following) <= MOST_CLAUSES:
                found = [one + other for one, other in product(found, following)]
            else:
                raise UnconvertibleError("it has too many alternatives")
        return found

    found = group(0)
    if left:
        raise UnconvertibleError("its AND, OR and brackets do not fit together")
    return found


@lru_cache(maxsize=1024)
def exit_codes(expression: str) -> tuple[int, ...]:
    """The codes for which a test such as `RC<4 OR RC=8` holds."""
    tokens: list[frozenset[int] | str] = []
    for token in re.finditer(rf"{_COMPARISON.pattern}|AND|OR|\S", expression.upper()):
        if token[1] not in _COMPARISONS:
            tokens.append(token[0])
            continue
        compare, parity = _COMPARISONS[token[1]], {"EVEN": 0, "ODD": 1}.get(token[2])
        if parity is None:
            tokens.append(frozenset(code for code in _CODES if compare(code, int(token[2]))))
        else:
            tokens.append(frozenset(code for code in _CODES if compare(code % 2, parity)))
    try:
        tests = clauses(tokens)
    except UnconvertibleError:
        raise UnconvertibleError(f"the test of the exit code, {expression}") from None
    codes = tuple(c for c in _CODES if all(any(c in each for each in test) for test in tests))
    if not codes:
        raise UnconvertibleError(f"{expression} holds for no exit code from 0 to 255")
    return codes
