"""Walking dependencies without recursion, since a chain can be as long as the plan."""

from collections.abc import Callable, Iterable, Iterator


def sources_first[T](root: T, sources: Callable[[T], Iterable[T]], seen: set[T]) -> Iterator[T]:
    """`root` and all that it depends on, each after its sources. Skips, and adds to, `seen`."""
    if root in seen:
        return
    seen.add(root)
    stack = [(root, iter(sources(root)))]
    while stack:
        for source in stack[-1][1]:
            if source not in seen:
                seen.add(source)
                stack.append((source, iter(sources(source))))
                break
        else:
            yield stack.pop()[0]
