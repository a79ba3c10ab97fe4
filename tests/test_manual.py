"""The manual and the help agree with the product: links, commands, options and definitions."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.core import TyperGroup

from daybreak.cli.main import build
from daybreak.schema.definitions import Definitions
from daybreak.schema.reading import read_definitions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
DAYBREAK = build([])
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def leaves(command=DAYBREAK, path=()):
    if isinstance(command, TyperGroup):
        for name, each in command.commands.items():
            yield from leaves(each, (*path, name))
    else:
        yield " ".join(path), command


def mistakes(line):
    """The words of a command line that name no command or option."""
    command, words = DAYBREAK, iter(shlex.split(line, comments=True))
    for word in words:
        options = {name: it for it in command.params for name in (*it.opts, *it.secondary_opts)}
        if word in ("|", ">", "<", "&&", ";", "&", "..."):
            return
        if word.startswith("--") and word != "--help":
            if not (option := options.get(word.partition("=")[0])):
                yield word
            elif not (option.is_flag or "=" in word):
                next(words, None)
        elif isinstance(command, TyperGroup) and word.islower() and not word.startswith("-"):
            names = word.replace("\\", "").split("|")
            yield from (name for name in names if name not in command.commands)
            command = command.commands.get(names[0], command)


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(\w+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in PAGES if page.parent.name == "docs"}


@each_page
def test_commands_and_options_exist(page):
    text = page.read_text()
    blocks = "\n".join(body for kind, body in FENCED.findall(text) if kind in ("sh", "console"))
    lines = re.findall(r"^(?:\$ )?daybreak (.*)", blocks.replace("\\\n", " "), re.M)
    lines += re.findall(r"`daybreak ([^`]+)`", FENCED.sub("", text))
    assert {line: found for line in lines if (found := list(mistakes(line)))} == {}


@each_page
def test_definitions_are_valid(page):
    """A page's blocks may build on each other, so each is tried alone and with those before."""
    sections, earlier = set(Definitions.__struct_fields__), {}
    for number, (kind, text) in enumerate(FENCED.findall(page.read_text())):
        if kind == "yaml" and sections & set(value := yaml.load(text, yaml.BaseLoader)):
            earlier = {name: it for name, it in earlier.items() if name not in value}
            others = yaml.dump(earlier) if page.name != "definitions.md" and earlier else ""
            assert read_definitions({f"block {number}": text, "before": others})
            earlier |= value


@pytest.mark.parametrize(("name", "command"), list(leaves()), ids=[name for name, _ in leaves()])
def test_help_shows_an_example(name, command):
    (example,) = re.findall(r"Example: `.*?daybreak ([^`]+)`", command.help, re.S)
    assert example.startswith(name)
    assert list(mistakes(example)) == []
