"""The manual's examples: models parse, Python examples and commands print what they show, and links resolve."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import ppl
from ppl.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{at}") for page in PAGES for at, text in enumerate(blocks(page, language))
    ]


@pytest.mark.parametrize("text", examples("pgm"))
def test_model_parses(text):
    assert ppl.parse(text).graph.nodes


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.stem)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transcript = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(optionflags=FLAGS).run(transcript)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("text", examples("console"))
def test_commands(text, capsys):
    for transcript in text.split("$ ppl ")[1:]:
        command, _, shown = transcript.partition("\n")
        assert main(shlex.split(command)) == 0
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
