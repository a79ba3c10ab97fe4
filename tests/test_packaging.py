"""What an install holds."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = [marker.parent for marker in ROOT.glob("*/__init__.py")]
SOURCES = [ROOT / "__init__.py", *(file for folder in FOLDERS for file in folder.rglob("*.py"))]


def test_every_package_is_listed():
    found = {".".join(("daybreak", *file.parent.relative_to(ROOT).parts)) for file in SOURCES}
    assert sorted(found) == PROJECT["tool"]["setuptools"]["packages"]


def test_every_folder_has_a_layer():
    layers = {
        layer.strip("()") for layer in PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    }
    assert {folder.name for folder in FOLDERS} <= layers


def test_every_dependency_is_pinned():
    pinned = re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    wanted = PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in wanted} <= set(pinned)


def test_a_wheel_holds_only_daybreak(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-P", "-c", build, tmp_path], cwd=source, check=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    inside = (file for folder in FOLDERS for file in folder.rglob("*.*") if ".pyc" not in file.name)
    files = [ROOT / "__init__.py", ROOT / "rabbitmq.conf", ROOT / "py.typed", *inside]
    assert names == {f"daybreak/{file.relative_to(ROOT)}" for file in files}
