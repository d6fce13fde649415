"""The manual's examples: models parse, Python examples and commands print what they show, and links resolve."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import ppl
from ppl import library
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


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """A block that follows a file's name and a colon is that file."""
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"`(\w+\.\w+)`:\n\n```\w+\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.stem)
def test_python_examples(page, folder):
    transcript = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(optionflags=FLAGS).run(transcript)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.stem)
def test_commands(page, folder, capsys):
    for transcript in "".join(blocks(page, "console")).split("$ ppl ")[1:]:
        command, _, shown = transcript.partition("\n")
        assert main(shlex.split(command)) == 0
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    links = re.findall(r"\]\(([\w./-]+\.\w+)?(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    for target, anchor in links:
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), (target, anchor)


def test_every_page_model_and_command_is_listed(capsys):
    readme, models, commands = (
        (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/library.md", "docs/commands.md")
    )
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in library.model_paths() if f"`{name}`" not in models] == []
    with pytest.raises(SystemExit):
        main(["--help"])
    names = re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE)
    assert "run" in names and [name for name in names if f"`ppl {name}" not in commands] == []
