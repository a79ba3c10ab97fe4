"""The night batch's programs. They know nothing of daybreak but two environment variables."""

import csv
import hashlib
import json
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

CURRENCIES = {"london": "GBP", "tokyo": "JPY"}
RATES = {"GBP": 0.0127, "JPY": 0.0066}  # dollars for a penny and for a yen; made up
PRICES = {"coffee": 340, "tea": 260, "bread": 190, "fruit": 420, "flowers": 1250}
TILLS, SALES_AT_A_TILL = 12, 20_000


def rates() -> None:
    if os.environ["DAYBREAK_ATTEMPT"] == "1":
        sys.exit("the bank has not published its rates yet")
    Path("rates.json").write_text(json.dumps(RATES))
    print(f"saved {len(RATES)} rates")


def collect(region: str) -> None:
    """Makes up a day's sales, and a checksum to go with them."""
    dice, path = random.Random(region + os.environ["DAYBREAK_DAY"]), Path(f"{region}.csv")
    with path.open("w", newline="") as file:
        for till in range(1, TILLS + 1):
            goods = dice.choices(list(PRICES), k=SALES_AT_A_TILL)
            csv.writer(file).writerows((till, it, PRICES[it] * dice.randint(1, 4)) for it in goods)
            print(f"till {till} has closed", flush=True)
            time.sleep(0.25)  # they close one by one
    path.with_suffix(".sha256").write_text(_digest(path))


def check(region: str) -> None:
    path = Path(f"{region}.csv")
    if _digest(path) != path.with_suffix(".sha256").read_text():
        sys.exit(f"{path} does not match its checksum")
    sales = _sales(region)
    if wrong := sum(amount % PRICES[product] != 0 for product, amount in sales):
        sys.exit(f"{wrong} sales have a wrong price")
    print(f"{len(sales):,} sales are in order")


def add_up(region: str) -> None:
    totals: Counter[str] = Counter()
    for product, amount in _sales(region):
        totals[product] += amount
    Path(f"{region}.json").write_text(json.dumps(totals))
    print(f"summed {len(totals)} products")


def report(*regions: str) -> None:
    dollars = json.loads(Path("rates.json").read_text())
    totals = {region: json.loads(Path(f"{region}.json").read_text()) for region in regions}
    rows = {
        product: [totals[region][product] * dollars[CURRENCIES[region]] for region in regions]
        for product in PRICES
    }
    rows["total"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    lines = [f"{'USD':<8}" + "".join(f"{heading:>12}" for heading in (*regions, "all"))]
    for name, row in rows.items():
        lines.append(f"{name:<8}" + "".join(f"{value:>12,.0f}" for value in (*row, sum(row))))
    Path("report.txt").write_text(text := "\n".join(lines))
    print(text)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _sales(region: str) -> list[tuple[str, int]]:
    with Path(f"{region}.csv").open(newline="") as file:
        return [(product, int(amount)) for _, product, amount in csv.reader(file)]


if __name__ == "__main__":
    steps = {"rates": rates, "collect": collect, "check": check, "sum": add_up, "report": report}
    steps[sys.argv[1]](*sys.argv[2:])
