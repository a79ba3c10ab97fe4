"""What a run costs the master and an agent together, as more and more runs wait beside it.

These are the real nodes, links and SQL on the simulation's clock: no broker, fsync or process.
"""

import gc
import json
import sys
import time
from pathlib import Path

SIZES = (1_000, 10_000, 100_000)
ROUNDS = 5
RUNS_IN_A_ROUND = 100
FLAT = 1.5  # the most that the largest plan may cost, in times the smallest

# What they all wait for: main's slots, and each job's keys.
CASES: dict[str, tuple[int, dict[str, object]]] = {
    "a predecessor": (8, {"after": "the job before"}),
    "a slot": (1, {}),
    "one local resource": (8, {"needs": {"tape": 1}}),
    "one shared resource": (8, {"needs": {"db": 1}}),
    "a pool": (1, {"pool": "farm"}),
}


def definitions(size: int, slots: int, keys: dict[str, object]) -> dict[str, str]:
    jobs: dict[str, object] = {"j0": {"run": "true"}}
    for n in range(1, size):
        jobs[f"j{n}"] = {"run": "true"} | ({"after": f"j{n - 1}"} if "after" in keys else keys)
    site = {
        "site": {"timezone": "UTC"},
        "domains": {"root": {"manager": "main"}},
        "workstations": {"main": {"slots": slots, "pools": ["farm"]}},
        "resources": {"db": 1, "tape": {"count": 1, "workstation": "main"}},
        "streams": {"s": {"schedule": {"dates": "2027-03-01"}, "jobs": jobs}},
    }
    return {"site.yaml": json.dumps(site, indent=1)}


def seconds_for_a_run(files: dict[str, str]) -> float:
    """Of CPU, in the median round. One job runs at a time, so no turn is shared."""
    from simulation.example import Example

    gc.disable()  # a node's process all but does the same
    with Example(files=files).world as world:
        world.tick()
        world.run(5)
        rounds = []
        for _ in range(ROUNDS):
            began, goal = time.process_time(), len(world.processes) + RUNS_IN_A_ROUND
            world.run(3600, until=lambda goal=goal: len(world.processes) >= goal)
            assert len(world.processes) == goal
            rounds.append((time.process_time() - began) / RUNS_IN_A_ROUND)
    gc.enable()
    gc.collect()
    return sorted(rounds)[ROUNDS // 2]


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    print(f"ms of CPU for each run, among {', '.join(f'{size:,}' for size in SIZES)} that wait for")
    for name, case in CASES.items():
        costs = [seconds_for_a_run(definitions(size, *case)) for size in SIZES]
        ratio, figures = costs[-1] / costs[0], ", ".join(f"{cost * 1000:.2f}" for cost in costs)
        verdict = "met" if ratio <= FLAT else "MISSED"
        print(f"{name}: {figures}; {ratio:.2f} times (target {FLAT}: {verdict})", flush=True)


if __name__ == "__main__":
    main()
