"""The REPL's statements and commands, against figures worked out by hand."""

import csv
import json
import random
import re
from pathlib import Path

import pytest

import ppl
from ppl import library
from ppl.cli.repl.commands import COMMANDS

RAIN = "node Rain ~ Bernoulli(0.2)\nnode Wet ~ Bernoulli(if Rain then 0.9 else 0.1)\n"
COINS = "data p = 0.5\nplate i in 3 {\n  node a[i] ~ Bernoulli(p)  # first\n  node b[i] ~ Bernoulli(0.5)\n}\n"


def chances(printed):
    return [float(each) for each in re.findall(r"^P\(.*\) = ([\d.]+)$", printed, re.MULTILINE)]


def listing(printed):
    return "\n".join(re.findall(r"^ *\d+  (.*)", printed, re.MULTILINE))


def test_a_query_has_bars_in_proportion(piped):
    lines = piped(RAIN + "P(Rain | Wet = true)").splitlines()
    assert lines[1].split()[:2] == ["false", f"{0.08 / 0.26:.4f}"]
    assert [line.count("█") for line in lines[1:3]] == [int(40 * 0.08 / 0.26), int(40 * 0.18 / 0.26)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rain and Wet", [0.18]),
        ("Rain = true | Wet", [0.6923]),
        ("query P(Wet = true)", [0.26]),
        ("node Rain ~ Bernoulli(0.5); P(Wet = true); P(not Wet)", [0.5, 0.5]),
        ("observe Wet = true\nobserve Wet = false\nP(Rain = true)", [0.027]),
        (
            ":observe Wet\nP(Rain = true)\n:observe not Wet\nP(Rain = true)\nretract Wet\nP(Rain = true)",
            [0.6923, 0.027, 0.2],
        ),
        (":observe Wet or Rain\nP(Rain = true)\n:retract\nP(Rain = true)", [0.7143, 0.2]),
        (":do Wet = true\nP(Rain = true)\nP(Wet = true)\n:retract Wet\nP(Wet = true)", [0.2, 1, 0.26]),
        ("node Rain ~ Bernoulli(1)\n:undo\nP(Rain = true)\n:redo\nP(Rain = true)", [0.2, 1]),
        (":reset\n:undo\nP(Wet = true)", [0.26]),
        (":load burglary\n:undo\nP(Wet = true)", [0.26]),
        ("node load ~ Bernoulli(0.3)\nload = true", [0.3]),
        ("node c ~ if Rain\n  then Bernoulli(1)\n  # rare\n  else Bernoulli(0)\nP(c = true)", [0.2]),
        ("plate i in 2\n{ node c[i] ~ Bernoulli(0.5) }\nP(all(c))", [0.25]),
        ("plate i in 2 <\nnode c[i] ~ Bernoulli(0.5)\n>\nP(all(c))", [0.25]),
        ("node d ~ Bernoulli(if c then 1 else 0)\nnode c ~ Bernoulli(0.4)\nP(d = true)", [0.4]),
        ("P(Wet = true)\r\n:quit\r\nP(Wet = true)", [0.26]),
    ],
)
def test_answers(piped, text, expected):
    assert chances(piped(RAIN + text)) == expected


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("node Rain ~ Bernouli(0.5)", "did you mean `Bernoulli`"),
        ("node Rain ~ Bernoulli(0.5", "line 3: <input>:1:22: error: this `(` is never closed"),
        ("node Rain ~ Bernoulli(if Wet then 1 else 0)", "depends on itself"),
        ("Rain ~ Bernoulli(0.5)", "start it with `node`"),
        ("observe Wet = maybe", "maybe"),
        (":drop Rain", "Rain is used by Wet"),
        (":drop 9", "no statement on line 9"),
        (":do Rian = true", "did you mean `Rain`"),
        (":do Rain = 7", "7"),
        (":set Wet", "NAME = VALUE"),
        (":method gibs", "did you mean `gibbs`"),
        (":method enumerate draw=3", "no option `draw`"),
        (":method seed=-1", "whole number"),
        (":load nothing.pgm", "cannot read"),
        (":data nothing.csv", "cannot read"),
        (":data x.csv --colour red", "--colour"),
        (":retract Rain", "nothing is known"),
        (":simulate many", "neither a number"),
        (":save nowhere/model.pgm", "cannot write"),
        (":independent Rain", "two sides"),
        (":lod", "did you mean `:load`"),
        (":redo", "nothing to redo"),
    ],
)
def test_a_mistake_loses_nothing(piped, mistake, complaint):
    printed = piped(f"{RAIN}{mistake}\nP(Wet = true)\n:show", complaint)
    assert chances(printed) == [0.26] and listing(printed) == RAIN.strip()


def test_redefining_in_plates(piped):
    printed = piped(COINS + "node a[i] ~ Bernoulli(0.1)\nP(all(a))\n:drop b\n:show")
    assert chances(printed) == [0.001]
    assert listing(printed) == "data p = 0.5\nplate i in 3 {\n  node a[i] ~ Bernoulli(0.1)  # first\n}"
    assert listing(piped(COINS + "observe a[0] = true\n:drop a b\n:show")) == "data p = 0.5"
    assert chances(piped(COINS + "plate j in 2 { node b[j] ~ Bernoulli(0.5) }\nP(all(b))\nP(all(a))")) == [0.25, 0.125]


def test_plates_over_other_elements_observe_them_too(piped):
    seen = "plate i in 0..1 { observe a[i] = true }\n:graph\nplate i in 2..2 { observe a[i] = true }\n"
    again = "plate i in 2..2 { observe a[i] = false }\nP(a[0] and not a[2])\n:retract a\nP(all(a))"
    assert chances(piped(COINS + seen + "P(all(a))\n" + again)) == [1, 1, 0.125]


def test_input_that_is_not_text(piped):
    piped(RAIN + "# caf\udce9", "line 3 of the input is not UTF-8")


def test_factors_add_up_unless_their_plate_is_typed_again(piped):
    field, ask = "plate i in 1 {{ node s[i]: bool; factor if s[i] then {} else 1 }}\n", "P(s[0] = true)\n"
    printed = piped(
        field.format(3) + ask + field.format(4) + ask + "factor if s[0] then 1 else 4\n" + ask + ":drop 2\n" + ask
    )
    assert chances(printed) == [0.75, 0.8, 0.5, 0.8] and "now has 2 factors" in printed


def test_data_and_inputs(piped):
    Path("my data.json").write_text(json.dumps({"p": 0.2, "b": [True, True, True]}))
    Path("b.csv").write_text("i,seen\n0,false\n1,false\n2,false\n")
    steps = [
        ":data my data.json",
        ":set p = 1",
        ":retract p",
        ":retract b",
        ":retract data",
        ":data b.csv --column b=seen",
    ]
    printed = piped(COINS + "".join(f"{step}\nP(a[0] and b[0])\n" for step in steps))
    assert chances(printed) == [0.2, 1, 0.2, 0.1, 0.25, 0] and "given p = 1, my data.json" in printed
    Path("coins.pgm").write_text(COINS)
    assert chances(piped("P(all(b))", arguments=["repl", "coins.pgm", "--data", "my data.json"])) == [1]


@pytest.mark.parametrize("name", library.model_paths())
def test_loading_and_saving_keeps_the_text(piped, name):
    piped(f":load {name}\n:save copy")
    assert Path("copy.pgm").read_text() == library.model_paths()[name].read_text()


def test_no_file_is_replaced_unasked(piped):
    for name in ("old.pgm", "old.csv"):
        Path(name).write_text("# precious")
    piped(RAIN + ":save old.pgm", "old.pgm exists")
    piped(RAIN + ":simulate 3 old.csv", "old.csv exists")
    assert Path("old.pgm").read_text() == Path("old.csv").read_text() == "# precious"
    piped(RAIN + ":save! old.pgm\n:drop Wet\n:save\n:save rain.bif")
    assert Path("old.pgm").read_text() == "node Rain ~ Bernoulli(0.2)\n"
    assert ppl.load("rain.bif").graph.nodes == ["Rain"]


def test_questions_about_the_graph(piped):
    asked = ":independent Burglary Earthquake\n:independent Burglary, Earthquake | JohnCalls\n:blanket JohnCalls"
    lines = piped(f":load burglary\n{asked}\n:graph\n:plan P(Alarm)\n:method enumerate\n:map").splitlines()
    assert [line.partition(":")[0] for line in lines[1:4]] == ["yes", "no", "Alarm"]
    assert "Alarm       <- Burglary, Earthquake" in lines and "Burglary    false" in lines
    assert any(line.startswith("method: enumerate") for line in lines)


def test_simulating(piped):
    printed = piped(
        RAIN + ":method seed=1\n:observe Wet\n:simulate 3\n:simulate 4000 a.csv\n:simulate 4000 prior b.csv"
    )
    assert len(re.findall(r"(?:true|false) +true\n", printed)) == 3
    for name, chance in (("a.csv", 0.6923), ("b.csv", 0.2)):
        rows = list(csv.DictReader(Path(name).read_text().splitlines()))
        assert sum(row["Rain"] == "true" for row in rows) / 4000 == pytest.approx(chance, abs=0.03)


@pytest.mark.slow
def test_fitting_cases(piped):
    Path("cases.csv").write_text("a,b\n" + "true,true\n" * 3 + "false,true\n" * 5 + "false,false\n" * 2)
    model = "# kept\nparam p: unit\nparam q: unit\nnode a ~ Bernoulli(p)\nnode b ~ Bernoulli(q)  # too\n"
    for fit in (":data cases.csv\n:fit", ":set p = 0.9\n:fit cases.csv"):
        printed = piped(f"{model}{fit}\nP(a = true)\nP(b = true)\n:show\n:undo\nP(b = true)", "line 12: ")
        assert chances(printed) == [0.3, 0.8] and "# kept" in printed and "# too" in printed


@pytest.mark.slow
def test_fitted_values_outrank_starts_in_the_data(piped):
    Path("d.json").write_text(json.dumps({"p": 0.9, "a": [True, False, False, False]}))
    model = "param p: unit\nplate i in n { node a[i] ~ Bernoulli(p) }\nnode next ~ Bernoulli(p)\n:data d.json\n"
    assert chances(piped(model + "next = true\n:fit\nnext = true")) == [0.9, 0.25]


def test_a_histogram_peaks_at_the_mode(piped):
    *_, top, _, _, _, _, base, axis, _ = piped("node k ~ Binomial(400, 0.25)\nk").splitlines()
    low, high = map(float, axis.split())
    assert low + (top.index("█") - 2) / (len(base) - 2) * (high - low) == pytest.approx(100, abs=3)


def test_labels_stay_text(piped):
    name, labels = "`x\x1b[2J`", '"<script>", "a\\"b", "=1+1", "\\u001b[31m", "\x9b2J"'
    model = f"node {name}: {{{labels}}} ~ Categorical([0.2, 0.2, 0.2, 0.2, 0.2])\n:method enumerate seed=0"
    asked = f"P({name})\n:summary\n:show\n:graph\n:map\n:plan\n:simulate 30\n:simulate 99 out.csv\n:drop {name}\n:undo"
    printed = piped(f"{model}\n{asked}\nP(`y\x1b[2J`)", "\\u001b[2J")
    assert not re.search("[\x1b\x9b]", printed)
    assert all(label in printed for label in ('"<script>"', '"a\\"b"', '"=1+1"', '"\\u001b[31m"', '"\\u009b2J"'))
    assert "\n=1+1" not in Path("out.csv").read_text()


@pytest.mark.slow
def test_random_inputs_never_crash_and_all_undo(piped):
    rng = random.Random(0)
    words = [
        "Rain",
        "Wet",
        "a",
        "a[0]",
        "p",
        "=",
        "true",
        "0.5",
        "2",
        ",",
        "|",
        "(",
        ")",
        '"',
        "`",
        "-",
        "x.csv",
        "#",
        ";",
    ]
    starts = [f":{name}" for name in COMMANDS if name not in ("quit", "fit", "draw", "map", "save", "load", "plan")]
    starts += ["", "P(", "observe", "let z =", "factor"]
    lines = [" ".join([rng.choice(starts), *rng.choices(words, k=rng.randrange(4))]) for _ in range(400)]
    script = "\n".join([RAIN, COINS, ":method enumerate", *lines, *[":undo"] * 400, ":show"])
    assert piped(script, "nothing to undo").endswith("the model is empty\n")


def test_the_manual_lists_every_command_and_its_transcripts_are_true(piped):
    page = (Path(__file__).parents[2] / "docs/repl.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"`:{name}" not in page] == []
    lines = "".join(re.findall(r"^```repl\n(.*?)^```", page, re.DOTALL | re.MULTILINE)).splitlines()
    typed = [line[5:] for line in lines if line.startswith(("ppl> ", "...  "))]
    assert piped("\n".join(typed)).splitlines() == [line for line in lines if not line.startswith(("ppl> ", "...  "))]
