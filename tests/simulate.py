"""Runs the seeded simulation: many seeds, or one with its whole story."""

import argparse
import sys
import time

from simulation.scenario import simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many; default 10000")
    parser.add_argument("--first", type=int, default=0, help="the first of them; default 0")
    parser.add_argument("--seed", type=int, help="only this one, printing all that happens")
    options = parser.parse_args()
    if options.seed is not None:
        simulate(options.seed, trace=True)
        print(f"seed {options.seed} passed")
        return 0
    began, failed, attempts = time.monotonic(), 0, 0
    for done, seed in enumerate(range(options.first, options.first + options.seeds), 1):
        try:
            attempts += len(simulate(seed).processes)
        except Exception as error:
            failed += 1
            print(f"seed {seed} failed: {error!r:.300}", flush=True)
        if done % 500 == 0:
            print(f"{done} seeds, {failed} failed", file=sys.stderr, flush=True)
    seconds = time.monotonic() - began
    print(
        f"{options.seeds - failed} of {options.seeds} seeds passed, "
        f"with {attempts} attempts, in {seconds:.0f} s"
    )
    if failed:
        print("to see a seed's story: ./run simulate --seed N")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
