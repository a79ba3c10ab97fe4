"""daybreak as a user gets it: installed outside the checkout, and used as the docs say."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sites import Station, at_noon, new_day_in

from daybreak.broker.address import broker_address
from daybreak.cli.main import COMMANDS
from daybreak.host.roster import find_processes
from daybreak.host.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
UV = shutil.which("uv") or ROOT / ".tools/bin/uv"
DOCS_DAY = "2027-03-01"


def run(*command):
    subprocess.run(command, check=True)


class Installed(Station):
    """A station that runs from an environment of its own."""

    def install(self, requirement):
        run(UV, "venv", "--quiet", "--python", sys.executable, venv := self.folder / "venv")
        options = "--quiet", "--python", venv, "--constraints", ROOT / "constraints.txt"
        run(UV, "pip", "install", *options, requirement)
        return self

    def command(self, *arguments):
        return [self.folder / "venv/bin/daybreak", *super().command(*arguments)[1:]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout") / "source"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in ("init --quiet", "add .", "commit --quiet --no-gpg-sign --message=source"):
        run(*git, *arguments.split())
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "-o", folder, source)
    with Installed(folder, env=at_noon()).install(next(folder.glob("*.whl"))) as site:
        yield site


def test_without_rabbitmq_up_names_the_command_that_installs_it(from_wheel, tmp_path):
    hide = "from daybreak.broker import private; private._FOLDERS = ()"
    (tmp_path / "sitecustomize.py").write_text(hide)
    env = os.environ | from_wheel.env | {"PYTHONPATH": str(tmp_path), "PATH": str(tmp_path)}
    done = subprocess.run(from_wheel.command("up"), env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"RabbitMQ is not installed.* install rabbitmq", done.stderr)
    assert not find_processes(from_wheel.home)


def test_the_quick_start_from_a_wheel_and_a_git_install_on_its_broker(from_wheel, source, tmp_path):
    page = (ROOT / "docs/quickstart.md").read_text()
    from_wheel.write(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    steps = re.findall(r"^\$ daybreak (.*?)(?:  # exits (\d))?\n((?:[^$`].*\n)*)", page, re.M)
    assert len(steps) == page.count("\n$ ")
    for command, code, shown in steps:
        if command == "down":  # the last moment at which there is a broker to borrow
            run_on_own_broker(Installed(tmp_path).install(f"git+{source.as_uri()}"), from_wheel)
        printed = from_wheel.cli(*shlex.split(command), code=int(code or 0)).stdout
        assert printed.startswith(shown.replace(DOCS_DAY, from_wheel.day or ""))
    assert not find_processes(from_wheel.home)
    assert (tmp_path / "marks").exists()


def run_on_own_broker(site, lender):
    site.env["DAYBREAK_BROKER_URL"] = broker_address(lender.home).url
    streams = {"own": {"schedule": "manual", "jobs": {"job": {"run": site.mark}}}}
    with site:
        site.up({"site": new_day_in(), "streams": streams}).cli("order", "own", "--wait")
        assert site.marks() == {f"own/job@{site.day}": 1}
        assert site.pid("broker") is None and not site.home.broker.exists()
        assert not lender.runs("own")


def test_the_manual_names_every_command_and_setting():
    manual = (ROOT / "docs/cli.md").read_text()
    assert [name for name in COMMANDS if not re.search(rf"`{name}[ `]", manual)] == []
    settings = Settings.__struct_fields__
    assert [name for name in settings if f"`{name}`" not in manual] == []
