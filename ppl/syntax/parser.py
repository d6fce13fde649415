"""Text to graph IR. No lark object leaves this module."""

from __future__ import annotations

import io
import json
import math
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, __version__

from ppl.cache import cache_folder
from ppl.errors import ModelError, Source, Span
from ppl.ir import tree
from ppl.saving import read_sealed, write_sealed
from ppl.syntax.layout import lay_out
from ppl.syntax.mistakes import unexpected_character, unexpected_token
from ppl.syntax.tables import Run, name_of, number_of, read_runs

_source: ContextVar[Source] = ContextVar("source")
_runs: ContextVar[dict[int, list[tree.Statement]]] = ContextVar("runs")


def parse_model(source: Source) -> tuple[tree.Statement, ...]:
    if runs := read_runs(source):
        # A mistake is explained from the tokens before it, so it needs them all.
        with suppress(ModelError):
            return cast(tuple[tree.Statement, ...], _parse(source, "model", runs))
    return cast(tuple[tree.Statement, ...], _parse(source, "model"))


def parse_event(text: str, name: str = "<event>") -> tree.Expr:
    return cast(tree.Expr, _parse(Source(name, text), "event"))


def parse_query(text: str) -> tree.Query:
    return cast(tree.Query, _parse(Source("<query>", text), "question"))


def _tokens(text: str, runs: Sequence[Run]) -> Iterator[Token]:
    """Each run is one token."""
    done = 0
    for run in runs:
        yield from _tokens_between(text, done, run.start)
        yield Token("TABLES", "node", run.start, end_pos=run.stop)
        done = run.stop
    yield from _tokens_between(text, done, len(text))


def _tokens_between(text: str, start: int, stop: int) -> Iterator[Token]:
    # `Lark.lex` would build a lexer each time.
    parser = _lark().parse_interactive(text[start:stop], start="model")
    for token in cast(Any, parser.lexer_thread).lex(parser.parser_state):
        token.start_pos, token.end_pos = (token.start_pos or 0) + start, (token.end_pos or 0) + start
        yield token


def _parse(source: Source, start: str, runs: Sequence[Run] = ()) -> Any:
    _source.set(source)
    _runs.set({run.start: run.statements for run in runs})
    parser = _lark().parse_interactive(source.text, start=start)
    try:
        tokens = list(lay_out(_tokens(source.text, runs), source, start != "model"))
    except UnexpectedCharacters as error:
        raise unexpected_character(source, error.pos_in_stream or 0) from None
    for at, token in enumerate([*tokens, Token("$END", "", tokens[-1].end_pos if tokens else 0)]):
        try:
            result = parser.feed_token(token)
        except UnexpectedToken as error:
            raise unexpected_token(source, tokens[:at], token, error.expected, start) from None
    return result


@cache
def _lark() -> Lark:
    grammar = Path(import_module("ppl.grammar").__path__[0], "pgm.lark").read_text(encoding="utf-8")
    # Building the tables takes longer than the rest of a small run.
    stamp = f"{sys.implementation.cache_tag}-{__version__}-{zlib.crc32(grammar.encode()):x}"
    tables = cache_folder() / f"parser-{stamp}.lark"
    # Lark's own `cache` writes in place and checks nothing.
    with suppress(OSError):
        if read_sealed(tables):
            return Lark.load(io.BytesIO(tables.read_bytes()))
    starts = ["model", "event", "question"]
    parser = Lark(grammar, parser="lalr", lexer="basic", start=starts, keep_all_tokens=True, transformer=_Builder())
    parser.save(saved := io.BytesIO())
    write_sealed(tables, saved.getvalue())
    return parser


def _span(parts: list[Any]) -> Span:
    first, last = parts[0], parts[-1]
    if last is None:
        return _span(parts[:-1])
    start = first.start_pos if isinstance(first, Token) else first.span.start
    return Span(_source.get(), start or 0, (last.end_pos or 0) if isinstance(last, Token) else last.span.stop)


def _trees(parts: list[Any]) -> tuple[Any, ...]:
    return tuple([part for part in parts if not isinstance(part, Token)])


def _number(token: Token) -> float:
    value = number_of(token)
    if math.isinf(value):
        raise ModelError("this number is too large", _span([token]), "the largest is about 1.8e308")
    return value


class _Builder(Transformer[Token, Any]):
    """One method for each rule of the grammar."""

    def model(self, parts: list[Any]) -> Any:
        return parts[0]

    event = model

    def second(self, parts: list[Any]) -> Any:
        return parts[1]

    def items(self, parts: list[Any]) -> Any:
        return _trees(parts)

    axes = items

    def statements(self, parts: list[Any]) -> Any:
        return tuple([each for part in _trees(parts) for each in (part if isinstance(part, list) else [part])])

    def tables(self, parts: list[Any]) -> Any:
        return _runs.get()[parts[0].start_pos]

    def statement(self, parts: list[Any]) -> Any:
        return parts[1]

    def domain_statement(self, parts: list[Any]) -> Any:
        return tree.DomainStatement(*_trees(parts), span=_span(parts))

    def declaration(self, parts: list[Any]) -> Any:
        kind, name, axes, *rest = parts
        if len(axes or ()) > tree.MOST_AXES:
            raise ModelError(f"`{name.name}` has {len(axes):,} axes; the limit is {tree.MOST_AXES}", name.span)
        return tree.Declaration(str(kind), name, axes or (), *rest, span=_span([kind, name, *rest]))

    def factor(self, parts: list[Any]) -> Any:
        return tree.FactorStatement(parts[1], span=_span(parts))

    def plate(self, parts: list[Any]) -> Any:
        return tree.Plate(*_trees(parts), span=_span(parts))

    def observe(self, parts: list[Any]) -> Any:
        return tree.Observe(*parts[1:], span=_span(parts))

    def question(self, parts: list[Any]) -> Any:
        name, targets, conditions = _trees(parts)
        if name.name != "P":
            raise ModelError("a query starts with `P`", name.span, "write `P(targets | conditions)`")
        return tree.Query(targets, conditions or (), span=_span(parts))

    def binder(self, parts: list[Any]) -> Any:
        return tree.Binder(*_trees(parts), span=_span(parts))

    def range(self, parts: list[Any]) -> Any:
        return tree.Range(*_trees(parts), span=_span(parts))

    def members(self, parts: list[Any]) -> Any:
        return tree.Members(_trees(parts), span=_span(parts))

    def negative(self, parts: list[Any]) -> Any:
        return tree.Literal(-_number(parts[1]), span=_span(parts))

    def conditional(self, parts: list[Any]) -> Any:
        return tree.Conditional(*_trees(parts), span=_span(parts))

    def binary(self, parts: list[Any]) -> Any:
        left, operator, right = parts
        return tree.Binary("==" if operator == "=" else str(operator), left, right, span=_span(parts))

    def unary(self, parts: list[Any]) -> Any:
        return tree.Unary(str(parts[0]), parts[1], span=_span(parts))

    def subscript(self, parts: list[Any]) -> Any:
        return tree.Subscript(*_trees(parts), span=_span(parts))

    def keyword(self, parts: list[Any]) -> Any:
        return tree.Keyword(parts[0].name, parts[2], span=_span(parts))

    def call(self, parts: list[Any]) -> Any:
        function, *arguments = _trees(parts)
        keywords = tuple(argument for argument in arguments if isinstance(argument, tree.Keyword))
        positional = tuple(arguments[: len(arguments) - len(keywords)])
        if any(isinstance(argument, tree.Keyword) for argument in positional):
            cure = "name them all, or put the named ones last"
            raise ModelError("arguments without a name come before those with one", _span(parts), cure)
        return tree.Call(function, positional, keywords, span=_span(parts))

    def reduction(self, parts: list[Any]) -> Any:
        return tree.Reduction(*_trees(parts), span=_span(parts))

    def array(self, parts: list[Any]) -> Any:
        return tree.ArrayLiteral(_trees(parts), span=_span(parts))

    def group(self, parts: list[Any]) -> Any:
        return type(parts[1])(*parts[1].fields(), span=_span(parts))

    def match(self, parts: list[Any]) -> Any:
        subjects, *rows = _trees(parts)
        return tree.Match(subjects, tuple(rows), span=_span(parts))

    def row(self, parts: list[Any]) -> Any:
        *patterns, result = _trees(parts)
        return tree.Row(tuple(patterns), result, span=_span(parts))

    def name(self, parts: list[Any]) -> Any:
        return tree.Name(name_of(parts[0].value), span=_span(parts))

    def literal(self, parts: list[Any]) -> Any:
        token, span = parts[0], _span(parts)
        if token.type == "NUMBER":
            return tree.Literal(_number(token), span=span)
        try:
            return tree.Literal(json.loads(token, strict=False), span=span)
        except json.JSONDecodeError:
            raise ModelError("this label has a bad escape", span, r"write `\\` for a backslash") from None
