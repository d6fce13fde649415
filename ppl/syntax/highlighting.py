"""A Pygments lexer, which Sphinx, MkDocs and `pygmentize` find by the name `pgm`."""

from collections.abc import Iterator
from typing import Any

from pygments import token
from pygments.lexer import Lexer

from ppl.syntax.scanning import styled

_TYPES = {
    **dict.fromkeys(("space", "newline"), token.Whitespace),
    "comment": token.Comment.Single,
    "statement": token.Keyword.Declaration,
    "keyword": token.Keyword,
    "constant": token.Keyword.Constant,
    "type": token.Keyword.Type,
    "distribution": token.Name.Class,
    "function": token.Name.Builtin,
    "name": token.Name,
    "number": token.Number,
    "string": token.String.Double,
    "sign": token.Operator,
    "stray": token.Error,
}


class PgmLexer(Lexer):
    name = "PGM"
    aliases = ("pgm",)
    filenames = ("*.pgm",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        for style, each in styled(text):
            yield each.start, token.Punctuation if each.text in "()[]{},;:" else _TYPES[style], each.text
