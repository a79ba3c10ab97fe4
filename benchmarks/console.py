"""The console with 100,000 runs in the plan: its pages, its updates, and its cost to scheduling."""

import http.client
import json
import threading
import time
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from browsers import chromium, open_console
from figures import jobs, order_and_wait, report, seconds
from playwright.sync_api import Page
from sites import Station, eventually, new_day_in

from daybreak.schema.requests import Steer
from daybreak.schema.views import Steered

STREAMS, JOBS_IN_A_STREAM = 1000, 100
WORK_JOBS, WORK_ROUNDS = 30_000, 3  # longer than the pauses between a busy console's looks
CONSOLES = 20
ROUNDS = 5


def definitions(streams: int) -> dict[str, object]:
    """Chains that wait for a condition, each tenth stream also for the one before it."""

    def chain(number: int) -> dict[str, object]:
        made = jobs(JOBS_IN_A_STREAM, chained=True)
        after = [f"s{number - 1}/*"] if number % 10 == 9 else []
        return made | {"j0": {"run": "true", "wait_for": ["go"], "after": after}}

    plan = {f"s{n}": {"schedule": "daily", "jobs": chain(n)} for n in range(streams)}
    work = {"schedule": "manual", "jobs": jobs(WORK_JOBS, chained=False)}
    return {
        "site": new_day_in() | {"days_ahead": 1},
        "domains": {"root": {"manager": "main"}},
        "workstations": {"main": {"slots": 8}},
        "streams": plan | {"work": work},
    }


def addresses(day: str, streams: int) -> list[str]:
    last, middle = streams * JOBS_IN_A_STREAM // 50, f"s{streams // 2 - 1}"
    run = f"{middle}/j{JOBS_IN_A_STREAM - 1}@{day}"
    return [
        "/",
        f"/?page={last}",
        "/?search=j77",
        f"/?stream={middle}",
        "/?domain=root&state=waiting",
        f"/?day={day}",
        f"/?run={run}",
        f"/graph?stream={middle}",
        f"/graph?around={run}",
        f"/timeline?around={run}",
        *("/graph", "/timeline", "/transfers", "/alerts", "/network", "/resources"),
        *("/forecast", "/order", "/rejected", "/versions", "/audit"),
    ]


class Watcher(threading.Thread):
    """Asks the gateway for what an open console asks, without a browser's load on this machine."""

    def __init__(self, url: str, cookie: str, address: str) -> None:
        super().__init__(daemon=True)
        self._host, self._address = urlsplit(url).netloc, address
        self._headers = {"cookie": cookie, "x-daybreak-refresh": "1"}
        self.open, self.looks = True, 0

    def run(self) -> None:
        news, pages = (http.client.HTTPConnection(self._host) for _ in range(2))
        news.request("GET", "/live", headers=self._headers)
        seen, looked = None, 0.0
        for line in news.getresponse():
            if not self.open:
                break
            told = json.loads(line[5:]) if line.startswith(b"data:") else {"look": False}
            # News that came while it was looking is out of date.
            fresh = told["look"] and told["time"] >= looked
            if fresh and (told["position"] != seen or time.time() - looked > 2):
                pages.close()
                pages.request("GET", self._address, headers=self._headers)
                response = pages.getresponse()
                assert response.status == 200 and response.read()
                seen, looked, self.looks = told["position"], time.time(), self.looks + 1
        news.close()


def measure_pages(page: Page, url: str, every: list[str]) -> None:
    def load(address: str) -> float:
        response = page.goto(url + address)
        assert response and response.ok, address
        return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")

    for address in every:
        first, *later = (load(address) for _ in range(1 + ROUNDS))
        report(f"{address} (at first {first:,.0f})", median(later), "ms", 300)


def measure_a_change(site: Station, page: Page, url: str) -> None:
    page.goto(url)
    run, delays = f"s0/j0@{site.day}", []
    for verb, count in [("hold", "1"), ("release", "0")] * ROUNDS:
        time.sleep(2)
        began = time.perf_counter()
        site.client.post("steer", Steer(verb=verb, runs=[run]), Steered)
        page.locator(f"#count-held b:text-is('{count}')").wait_for()
        delays.append(time.perf_counter() - began)
    report("from a command to the screen, at worst", max(delays), "s", 1)


def measure_the_cost(site: Station, url: str, cookie: str, every: list[str]) -> None:
    alone, watched, looks = [], [], 0
    for _ in range(WORK_ROUNDS):
        alone.append(order_and_wait(site, "work"))
        watchers = [Watcher(url, cookie, every[n % 10]) for n in range(CONSOLES)]
        for each in watchers:
            each.start()
        eventually(lambda: all(each.looks for each in watchers))  # noqa: B023
        looks -= sum(each.looks for each in watchers)
        watched.append(order_and_wait(site, "work"))
        looks += sum(each.looks for each in watchers)
        for each in watchers:
            each.open = False
        for each in watchers:
            each.join()
    print(f"{WORK_JOBS:,} jobs: {median(alone):.2f} s alone, {median(watched):.2f} s watched")
    print(f"each console looked {looks / CONSOLES / WORK_ROUNDS:.1f} times meanwhile")
    slower = 100 * (median(watched) / median(alone) - 1)
    report(f"{CONSOLES} consoles on 10 different views slow the jobs by", slower, "%", 10)


def main(streams: int = STREAMS) -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        took = seconds(lambda: site.up(definitions(streams), "--run-missed"))
        eventually(lambda: site.status.workstations[0].plan_day > site.day, 600)
        print(f"{streams * JOBS_IN_A_STREAM:,} runs in the plan, after {took:.0f} s")
        url, every = site.status.console_url, addresses(site.day, streams)
        with chromium() as browser:
            page = open_console(browser, site)
            measure_pages(page, url, every)
            measure_a_change(site, page, url)
            cookie = "; ".join(f"{it['name']}={it['value']}" for it in page.context.cookies())
        measure_the_cost(site, url, cookie, every)
