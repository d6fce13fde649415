"""`ppl fmt`: one layout, the same meaning, every comment, and no damaged file."""

import io
import random
import re
from pathlib import Path

import ppl
from ppl import library
from ppl.cli.main import main
from ppl.errors import Source
from ppl.syntax.formatting import formatted
from ppl.syntax.parser import parse_model
from ppl.syntax.printer import print_model
from ppl.syntax.scanning import scan

UNTIDY = """

# title
domain   D={ a,"b  #",- 1 }#labels
data x[ N ]:real=-x ^ 2+1/6*( y-1 )/ 2


node a   ~Normal(0,sd=1)
node bcd~Normal( - a,1. )
plate i in 1 .. N - 1,j in{1,2}{
# inside
      plate k in 1. .. 3<let u[i,j,k]=sum(m in D:v[m])>2>
node w[i,j]~if a>0
then Bernoulli(match a,b{
true,_->[0.25,0.75] # first
false,-1->[1,0]
})
else Flat( )
    }
let m=[[1,2],
[3,4]]
let n=f(
1,
2
)+
3
query P(a=1|not(b),do(c=-2));factor 2
# end"""
TIDY = """\
# title
domain D = {a, "b  #", -1}  # labels
data x[N]: real = -x^2 + 1/6 * (y - 1) / 2

node a   ~ Normal(0, sd = 1)
node bcd ~ Normal(-a, 1.)
plate i in 1..N-1, j in {1, 2} {
  # inside
  plate k in 1. ..3 < let u[i, j, k] = sum(m in D: v[m]) > 2 >
  node w[i, j] ~ if a > 0
    then Bernoulli(match a, b {
      true,  _  -> [0.25, 0.75]  # first
      false, -1 -> [1,    0]
    })
    else Flat()
}
let m = [[1, 2],
         [3, 4]]
let n = f(
  1,
  2
) +
  3
query P(a = 1 | not (b), do(c = -2)); factor 2
# end
""".replace("# labels", "#labels")
MODELS = [*library.model_paths().values(), *sorted((Path(__file__).parents[1] / "models").glob("*.pgm"))]


def tidy(text):
    return formatted(Source("m", text))


def test_layout():
    assert tidy(UNTIDY) == TIDY == tidy(TIDY)
    assert (tidy(""), tidy(" \n\n"), tidy("  # only")) == ("", "", "# only\n")


def test_printed_models_are_tidy():
    for name in ("asia", "sprinkler", "casino"):
        text = print_model(ppl.load(name).compilations.statements)
        assert tidy(text) == text


def test_scrambled_models_keep_their_meaning_and_comments():
    rng = random.Random(0)
    for original in [TIDY] * 20 + [path.read_text() for path in MODELS]:
        pieces = []
        for token in scan(original):
            pieces.append(token.text if token.kind != "space" else rng.choice([" ", "\t", "   "]))
            if token.text in ("(", "[", ",", "~", "+", "then", "{", "->") and rng.random() < 0.2:
                pieces.append(rng.choice(["\n", " ", f" # note {len(pieces)}\n", "\n\n\n"]))
        text = "".join(pieces)
        once = tidy(text)
        assert tidy(once) == once
        assert parse_model(Source("", once)) == parse_model(Source("", original))
        assert re.findall(r"#.*?(?=\s*$)", once.replace('"b  #"', ""), re.M) == re.findall(
            r"#.*?(?=\s*$)", text.replace('"b  #"', ""), re.M
        )
        assert "".join(once.split()) == "".join(text.split())


def test_files_keep_their_marks_links_and_modes(tmp_path):
    path, link = tmp_path / "a.pgm", tmp_path / "link.pgm"
    path.write_bytes("\ufeffnode θ~Beta(1,1)#é\r\n\r\n".encode())
    path.chmod(0o640)
    link.symlink_to(path)
    assert main(["fmt", str(link)]) == 0
    assert path.read_bytes() == "\ufeffnode θ ~ Beta(1, 1)  #é\r\n".encode()
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_what_cannot_be_formatted_is_left(tmp_path, capsys):
    contents = {"a.pgm": b"node  x~", "b.pgm": b"node  x~Flat()", "c.txt": b"node  x~Flat()"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    assert main(["fmt", "--check", str(tmp_path / "b.pgm")]) == 1
    assert main(["fmt", "--diff", str(tmp_path / "b.pgm")]) == 0
    assert "\n+node x ~ Flat()\n" in capsys.readouterr().out
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == contents
    assert main(["fmt", str(tmp_path), str(tmp_path / "c.txt")]) == 1
    assert "a.pgm:1:" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == contents | {"b.pgm": b"node x ~ Flat()\n"}
    assert main(["fmt", "--check", str(tmp_path / "b.pgm")]) == 0


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(UNTIDY.encode())))
    assert main(["fmt", "-"]) == 0 and capsys.readouterr().out == TIDY
