"""Runs the benchmarks that are named, or all: each module in this folder that has a `main()`."""

import argparse
import os
import platform
import re
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve()


def main() -> None:
    names = sorted(
        path.stem
        for path in HERE.parent.glob("*.py")
        if path != HERE and re.search(r"^def main\(", path.read_text(), re.MULTILINE)
    )
    parser = argparse.ArgumentParser("./run bench", description="Run the benchmarks.")
    parser.add_argument("names", nargs="*", choices=names, help="default: all")
    chosen = parser.parse_args().names or names
    del sys.argv[1:]
    sys.path.append(str(HERE.parents[1] / "tests"))  # for the harness of real sites
    machine = f"{platform.system()} {platform.machine()}, {os.process_cpu_count()} cores"
    print(f"{machine}, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}")
    for name in chosen:
        print(f"\n{name}", flush=True)
        import_module(name).main()


if __name__ == "__main__":
    main()
