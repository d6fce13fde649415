"""The parser's tables are built once, and again only if their file is damaged."""

from functools import cache

from ppl.errors import Source
from ppl.syntax import parser


def test_the_tables_are_reused_unless_damaged(tmp_path, monkeypatch):
    built, build, uncached = [], parser.Lark.__init__, parser._lark.__wrapped__
    source = Source("<model>", "node a ~ Bernoulli(0.5 * 1)")
    expected = parser.parse_model(source)
    monkeypatch.setattr(parser, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(parser.Lark, "__init__", lambda *given, **options: built.append(build(*given, **options)))
    for is_damaged, builds in ((False, 1), (False, 1), (True, 2)):
        for path in tmp_path.iterdir() if is_damaged else ():
            path.write_bytes(path.read_bytes()[:1000])
        monkeypatch.setattr(parser, "_lark", cache(uncached))
        assert (parser.parse_model(source), len(built)) == (expected, builds)
