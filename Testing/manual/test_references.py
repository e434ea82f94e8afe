"""What the manual points to exists: pages, headings, files, commands, options and this release."""

import argparse
import re
from urllib.parse import unquote, urlsplit

import pytest

import tumsam
from support.extension import ROOT
from support.manual import PAGES, headings_of, inline_of
from tumsam.cli.main import build_parser

OPTIONS_OF_OTHER_PROGRAMS = {"--xor-contours", "--disable_tta"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links_of(page):
    """The file and the anchor of each link within the repository."""
    for token in inline_of(page, "link_open", "image"):
        address = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not address.scheme:
            yield (page.parent / unquote(address.path)).resolve() if address.path else page, unquote(address.fragment)


def anchors_of(page):
    texts = ("".join(part.content for part in heading) for heading in headings_of(page))
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def commands_of(parser):
    groups = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return {name: command for group in groups for name, command in group.choices.items()}


def options_of(parser):
    return set(parser._option_string_actions).union(*map(options_of, commands_of(parser).values()))


@each_page
def test_every_link_and_anchor_leads_somewhere(page):
    links = list(links_of(page))
    assert not [path for path, _ in links if not path.exists()]
    assert not [f"{path.name}#{anchor}" for path, anchor in links if anchor and anchor not in anchors_of(path)]


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_of(PAGES[0])}


@each_page
def test_files_commands_and_options_in_the_text_exist(page):
    root = build_parser()
    for span in inline_of(page, "code_inline"):
        words, parser = span.content.split(), root
        for word in words:
            assert not re.match(r"(Testing|Resources|python_lib|\.ci|\.github)/", word) or (ROOT / word).exists()
        if words[0] == "tumsam":
            for word in words[1:]:
                if commands_of(parser) and word.isalpha():
                    parser = commands_of(parser)[word]
        if words[0] == "tumsam" or words[0].startswith("--"):
            options = {word for word in words if word.startswith("--")}
            assert options <= options_of(parser) | OPTIONS_OF_OTHER_PROGRAMS, span.content


def test_the_architecture_names_modules_that_exist():
    named = {span.content for span in inline_of(ROOT / "docs/architecture.md", "code_inline")}
    homes = [ROOT / home for home in ("", "python_lib/tumsam", "TumSamSlicer", "Testing", "Testing/stored")]
    paths = [name for name in named if re.fullmatch(r"[\w/]+(/|\.py)", name)]
    assert len(paths) > 20
    assert not [name for name in paths if not any((home / name).exists() for home in homes)]


def test_the_citation_and_the_changelog_are_of_this_release():
    newest = "Unreleased" if ".dev" in tumsam.__version__ else tumsam.__version__
    assert f"\nversion: {tumsam.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert headings_of(ROOT / "CHANGELOG.md")[1][0].content.split()[0] == newest
