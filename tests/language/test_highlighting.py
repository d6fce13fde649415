"""The Pygments lexer, the TextMate grammar and the scanner, against the grammar that parses."""

import json
import re
from pathlib import Path

import pytest
from lark import Lark

from ppl import grammar, library
from ppl.compiler.declarations import TYPES
from ppl.syntax import scanning

FOLDER = Path(grammar.__path__[0])
RULES = json.loads((FOLDER / "pgm.tmLanguage.json").read_text())["patterns"]
TRICKY = 'let `a "b`` #` = node1.5e-3 ..2..3 .5 "x \\" ` #" in_ θ->1 # node "'


@pytest.fixture(scope="module")
def lark():
    return Lark((FOLDER / "pgm.lark").read_text(), parser=None, lexer="basic", start=["model"])


@pytest.fixture(scope="module")
def spelt(lark):
    return {each.pattern.value for each in lark.terminals if each.pattern.type == "str"}


def scoped(line):
    """As TextMate does: the earliest match wins, and the first rule among those."""
    at = 0
    while found := [(match, rule) for rule in RULES if (match := re.compile(rule["match"]).search(line, at))]:
        match, rule = min(found, key=lambda pair: pair[0].start())
        captures = rule.get("captures", {0: rule})
        yield from ((match[int(group)], each["name"]) for group, each in captures.items())
        at = match.end()


def test_every_tool_finds_the_same_tokens(lark):
    for text in [TRICKY, *(path.read_text() for path in library.model_paths().values())]:
        expected = [str(token) for token in lark.lex(text) if token != "\n"]
        assert [token.text for token in scanning.scan(text) if token.is_code] == expected
        assert [word for line in text.split("\n") for word, scope in scoped(line) if "comment" not in scope] == expected


def test_textmate_knows_the_keywords_and_no_others(spelt):
    words = {word for word in spelt if word.isalpha()}
    reserved = [
        rule["match"] for rule in RULES if rule.get("name", "").startswith(("storage", "keyword", "constant.l"))
    ]
    assert len(words) >= 20 and {word for each in reserved for word in re.findall(r"(?<!\\)[a-z]{2,}", each)} == words
    assert all([text for text, _ in scoped(word)] == [word] for word in spelt)
    assert set(scanning.TYPES) == {*TYPES, "bool"}
    assert all(dict(scoped(f"x: {name}"))[name] == "support.type.pgm" for name in scanning.TYPES)


def test_pygments_knows_the_keywords_and_no_others(spelt):
    pygments = pytest.importorskip("pygments")
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
    from pygments.token import Keyword, Name, Operator, Punctuation

    lexer = get_lexer_by_name("pgm")
    assert type(get_lexer_for_filename("model.pgm")) is type(lexer)
    for word in spelt:
        (kind, text), _ = lexer.get_tokens(word)
        assert text == word and (kind in Keyword if word.isalpha() else kind in (Operator, Punctuation))
    kinds = {text: kind for kind, text in lexer.get_tokens("node nodes: unit ~ Beta(exp(real), sd)")}
    assert [kinds[word] for word in ("nodes", "unit", "Beta", "exp", "real")] == [
        Name,
        Keyword.Type,
        Name.Class,
        Name.Builtin,
        Name,
    ]
    assert "<script" not in pygments.highlight('domain D = {"<script>"} $', lexer, HtmlFormatter())
