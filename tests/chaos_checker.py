"""Judges a chaos run by the marks that its jobs left. It uses nothing of daybreak's.

Each job appends `+ NAME` to one file when it begins, and `- NAME` when it ends. The order of the
lines is the only clock.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Duty:
    """What one job owes."""

    after: list[str] = field(default_factory=list)
    needs: str | None = None


@dataclass
class Ledger:
    marks: Path
    capacities: dict[str, int]
    duties: dict[str, Duty] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)  # each destination's source

    def lines(self):
        return [line.split(" ", 1) for line in self.marks.read_text().split("\n")[:-1]]

    def missing(self):
        ended = {name for sign, name in self.lines() if sign == "-"}
        absent = [str(path) for path in self.copies if not path.exists()]
        return [name for name in self.duties if name not in ended] + absent

    def violations(self):
        found = [f"missing: {name}" for name in self.missing()]
        begun, ended, held = set(), set(), Counter()
        for sign, name in self.lines():
            duty = self.duties.get(name)
            if duty is None:
                found += [f"never asked for: {name}"] * (sign == "+")
            elif sign == "-":
                ended.add(name)
                held[duty.needs] -= 1
            else:
                found += [f"twice: {name}"] * (name in begun)
                found += [f"early: {name}, before {it}" for it in duty.after if it not in ended]
                begun.add(name)
                held[duty.needs] += 1
                if duty.needs and held[duty.needs] > self.capacities[duty.needs]:
                    found.append(f"exceeded: {duty.needs}, by {name}")
        for copy, source in self.copies.items():
            if copy.exists() and copy.read_bytes() != source.read_bytes():
                found.append(f"differs from its source: {copy}")
        return found
