"""A three-domain site on this machine runs a night batch, and loses a link in the middle of it."""

import argparse
import json
import shlex
import signal
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from board import Board
from rich.console import Console
from shipping import FILMS, add_the_action, news
from stage import DAYBREAK, MASTER, DemoError, Stage

HERE = Path(__file__).resolve().parent
SITE = HERE / "site.yaml"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

console = Console(markup=False, highlight=False, soft_wrap=True)


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def say(text: str, style: str = "") -> None:
    console.print(textwrap.indent(text.rstrip(), "  "), style=style)


def start_the_site(stage: Stage) -> None:
    heading("A site of three domains, all on this machine")
    with console.status("starting RabbitMQ and the master"):
        stage.daybreak("up", SITE, "--detach")
    say("hq      main is up, with the master and a private RabbitMQ")
    with console.status("enrolling london and tokyo"):
        stage.join("london", "tokyo")
    say("├ emea  london has joined with its ticket\n└ apac  tokyo has joined with its ticket")


def run_the_night(stage: Stage) -> None:
    heading("The night batch: each region collects, checks and sums its sales")
    values = {"PYTHON": sys.executable, "WORK": HERE / "work.py", "FILES": stage.files}
    stage.daybreak("order", "night", *(f"--var={name}={value}" for name, value in values.items()))
    jobs = list(yaml.safe_load(SITE.read_bytes())["streams"]["night"]["jobs"])
    runs = json.loads(stage.daybreak("runs", "night/*", "--json"))
    runs.sort(key=lambda run: (run["workstation"] == MASTER, jobs.index(run["job"])))
    with Board(stage, console, runs) as board:
        board.watch_until(lambda: board.state("collect-tokyo") != "waiting")
        stage.cables["tokyo"].reset()
        say("Pulling tokyo's network cable.", "bold red")
        board.watch_until(lambda: board.state("sum-tokyo", at="tokyo") == "ok")
        say("tokyo has finished its jobs alone. The report waits, as the master cannot know that.")
        board.watch_until(lambda: board.link("tokyo") == "down")
        say("The master has raised an alert: tokyo does not answer.", "yellow")
        stage.cables["tokyo"].mend()
        say("Plugging the cable back in.", "bold green")
        board.watch_until(lambda: board.state("report") == "ok")
    say("tokyo has caught up, and the report has run. Nothing ran twice, and nothing was lost.")


def show_the_results(stage: Stage) -> None:
    for command in (("runs",), ("log", "night/report")):
        heading(f"$ daybreak {shlex.join(command)}")
        say(stage.daybreak(*command))


def ship_the_films(stage: Stage) -> None:
    heading("File transfers: five requests for an action that allows three at once")
    say(add_the_action(stage, SITE.read_text()))
    heading(f"$ daybreak transfer upload {' '.join(FILMS)}; daybreak transfers")
    stage.daybreak("transfer", "upload", *FILMS)
    say(stage.daybreak("transfers"))
    heading("RabbitMQ gives each to the first free mover. An agent is launched when all are busy")
    for line in news(stage):
        say(line)


def point_to_the_console(stage: Stage) -> None:
    heading("The web console shows all of this. This link logs you in, once:")
    say(json.loads(stage.daybreak("status", "--json"))["console_url"], "underline")


SCENES = (start_the_site, run_the_night, show_the_results, ship_the_films)


def stay_up(stage: Stage, *, asked: bool) -> None:
    heading("To give commands, in another terminal:")
    say(f"export DAYBREAK_HOME={shlex.quote(str(stage.folder / MASTER))}")
    say(f'export PATH={shlex.quote(str(DAYBREAK.parent))}:"$PATH"')
    for command in ("status", "alerts", "why night/report", "rerun night/report"):
        say(f"daybreak {command}")
    point_to_the_console(stage)
    with suppress(EOFError, KeyboardInterrupt):
        if sys.stdin.isatty() and sys.stdout.isatty():
            input("\nPress Enter to stop the site. ")
        elif asked:
            signal.pause()
        else:
            say("With no terminal the site stops now, and the link with it; --stay keeps it up.")


def main() -> None:
    parser = argparse.ArgumentParser("./run demo", description=__doc__)
    parser.add_argument(
        "--stay", action="store_true", help="stay up with no terminal, until a signal"
    )
    stay = parser.parse_args().stay
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory(prefix="daybreak-demo-") as folder:
        stage = Stage(Path(folder))
        try:
            for scene in SCENES:
                scene(stage)
            stay_up(stage, asked=stay)
        finally:
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # half a stop would leave processes behind
            stage.close()
    console.print(f"\nThe site has stopped, and its files are gone. It was defined by {SITE}")


if __name__ == "__main__":
    try:
        main()
    except DemoError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
