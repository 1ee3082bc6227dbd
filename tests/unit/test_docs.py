"""Holds the README and the docs to the code: their examples, commands, links and the generated reference."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_FILES = ("mshep_rl", "benchmarks", "envs", "examples", "recipes", "reward_models", "scripts")


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs/make_reference.py"))


@pytest.mark.parametrize("page", [page for page in PAGES if ">>> " in read(page)], ids=lambda page: page.name)
def test_python_examples_give_what_they_show(page):
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted > failed == 0


def test_the_reference_is_what_the_code_says(generator):
    assert generator["page"]() == read(ROOT / "docs/reference.md"), "run: python docs/make_reference.py"


def anchors(page):
    prose = re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", read(page)):
        if not leads_somewhere(page.parent / file if file else page, anchor):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_pages_that_other_files_mention_exist():
    files = [path for folder in OTHER_FILES for path in (ROOT / folder).rglob("*")]
    mentions = [
        (str(path.relative_to(ROOT)), page, anchor)
        for path in files
        if path.suffix in (".py", ".yaml", ".sh", ".jinja")
        for page, anchor in re.findall(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?", read(path))
    ]
    assert mentions
    assert [(file, page, anchor) for file, page, anchor in mentions if not leads_somewhere(ROOT / page, anchor)] == []


def test_every_figure_is_shown():
    text = "".join(map(read, PAGES))
    assert [path.name for path in ROOT.glob("docs/figures/*") if f"figures/{path.name}" not in text] == []


def shown_commands(text):
    """Returns the words after `mshep` of each command in a code block or between backticks."""
    text = text.replace("\\\n", " ")
    in_blocks = re.findall(r"^\s*(?:\w+=\S+ )*mshep (.+)", text, re.MULTILINE)
    in_prose = re.findall(r"`mshep ([^`]+)`", text)
    return [shlex.split(line, comments=True) for line in in_blocks + in_prose]


def unknown_words(text, commands):
    """Returns the subcommands and options that the text shows, and that do not exist."""
    unknown = []
    for name, *words in shown_commands(text):
        if name not in commands:
            if name != "--help":
                unknown.append(name)
            continue
        known = {"--help", *(flag for parameter in commands[name].params for flag in parameter.opts)}
        unknown += [f"{name} {word}" for word in words if word.startswith("--") and word not in known]
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_that_are_shown(page, generator):
    assert unknown_words(read(page), generator["commands"]()) == []


def test_a_made_up_command_or_option_would_be_found(generator):
    text = "Run `mshep grade`, or:\nX=1 mshep run lab --out x \\\n    --fast  # Not --slow.\n"
    assert unknown_words(text, generator["commands"]()) == ["run --fast", "grade"]
