"""Each reader against its format's rules, on files written out here."""

import gzip

import numpy as np
import pytest

import ppl

# One network five times: P(C = t | A, B) is .1, .3, .6 and .9.
BIF = """Anything may come between blocks.
network "Two causes" { property "by = us"; }
variable A { type discrete [2] { f t }; } // no commas
variable "B" { type discrete[2] {"f", "t"}; property position = (1, 2); }
/* variable D { */
variable C { type discrete [2] { f, t }; }
probability ( A ) { table 0.8 0.2; }
probability ( B ) { default .3, 7e-1; }
probability ( C | A, B ) {
  (t, t) 0.1, 0.9;
  (f, t) 0.7, 0.3;
  (t, f) 0.4, 0.6;
  (f, f) 0.9, 0.1;
}
"""
XMLBIF = """<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE><NAME>A</NAME><OUTCOME>f</OUTCOME><OUTCOME>t</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME>B</NAME><OUTCOME>f</OUTCOME><OUTCOME>t</OUTCOME></VARIABLE>
<VARIABLE><NAME>C</NAME><OUTCOME>f</OUTCOME><OUTCOME>t</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>0.8 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><TABLE>0.3 0.7</TABLE></DEFINITION>
<DEFINITION><FOR>C</FOR><GIVEN>A</GIVEN><GIVEN>B</GIVEN>
<TABLE>0.9 0.1 0.7 0.3 <!-- A = t --> 0.4 0.6 0.1 0.9</TABLE></DEFINITION>
</NETWORK></BIF>
"""
NET = """net { node_size = (80 40); }
node A { label = "50% of it"; states = ("f" "t"); }
discrete node B { states = ("f" "t"); } % a comment
node C { states = ("f" "t"); }
potential (A) { data = (8 2); }
potential (B |) { data = (0.3 0.7); }
potential (C | A B) {
  data = (((0.9 0.1) (0.7 0.3))
          ((0.4 0.6) (0.1 0.9)));
}
"""
XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="n"><nodes>
<cpt id="A"><state id="f"/><state id="t"/><probabilities>0.8 0.2</probabilities></cpt>
<cpt id="B"><state id="f"/><state id="t"/><probabilities>0.3 0.7</probabilities></cpt>
<cpt id="C"><state id="f"/><state id="t"/><parents>A B</parents>
<probabilities>0.9 0.1 0.7 0.3 0.4 0.6 0.1 0.9</probabilities></cpt>
</nodes></smile>
"""
UAI = """c a comment
BAYES
3
2 2 2 # another
3
1 0
1 1
3 0 1 2
2 0.8 0.2
2 0.3 0.7
8 0.9 0.1 0.7 0.3 0.4 0.6 0.1 0.9
"""
FILES = {"bif": BIF, "xmlbif": XMLBIF, "net": NET, "xdsl": XDSL, "uai": UAI}


@pytest.fixture
def load(tmp_path):
    def loaded(kind, text):
        (tmp_path / f"model.{kind}").write_bytes(text.encode() if isinstance(text, str) else text)
        return ppl.load(tmp_path / f"model.{kind}")

    return loaded


def last(model, data=None):
    return model.infer(data)[model.graph.nodes[-1]].probs


@pytest.mark.parametrize("kind", FILES)
def test_tables_are_read_in_the_formats_order(kind, load):
    model = load(kind, FILES[kind])
    assert last(model)[1] == pytest.approx(0.354, abs=1e-14)
    assert load(kind.upper(), "\ufeff" + FILES[kind].replace("\n", "\r\n")) == model
    assert load(f"{kind}.GZ", gzip.compress(FILES[kind].encode())) == model


@pytest.mark.parametrize(
    "body",
    [
        "table 0.9 0.7 0.4 0.1 0.1 0.3 0.6 0.9;",
        "default 0.9 0.1; (t t) 0.1 0.9; (f,t) 0.7 0.3; ( t, f ) 0.4 0.6;",
        '(f, f) 0.9, 0.1; property "a; b"; ("f", "t") 0.7 0.3; (t, f) 0.4 0.6; default 0.1 0.9;',
    ],
)
def test_bif_entries(body, load):
    assert load("bif", BIF[: BIF.index("  (t, t)")] + body + "}") == load("bif", BIF)


def test_xml_files_may_be_either_kind_and_in_their_declared_encoding(load):
    assert load("xml", XMLBIF) == load("xml", XDSL)
    assert list(load("xdsl", XDSL.replace('"t"', '"é"').encode("latin-1")).infer()["C"].states) == ["f", "é"]


def test_hugin_subtypes_and_absent_data(load):
    model = load(
        "net",
        'net {}\nnode a { subtype = interval; states = ("" ""); state_values = (0 1 inf); }\n'
        "node b { states = ([0;1[ [1;2]); }\npotential (a) {}\npotential (b | a) { data = ((1 3) (1 1)); }",
    )
    assert list(model.infer()["a"].states) == ["0 - 1", "1 - inf"]
    assert list(model.infer()["b"].states) == ["[0;1[", "[1;2]"]
    np.testing.assert_allclose(last(model), [0.375, 0.625])


def with_node(text):
    return XDSL.replace("</nodes>", text + "</nodes>")


def test_xdsl_deterministic_and_noisy_max_nodes(load):
    states = '<state id="on"/><state id="off"/><parents>A B</parents>'
    both = f'<deterministic id="D">{states}<resultingstates>off off on off</resultingstates></deterministic>'
    assert last(load("xdsl", with_node(both)))[0] == pytest.approx(0.2 * 0.3)
    numbers = "<strengths>1 0 0 1</strengths><parameters>0.6 0.4 0 1 0.5 0.5 0 1 0.1 0.9</parameters>"
    model = load("xdsl", with_node(f'<noisymax id="D">{states}{numbers}</noisymax>'))
    assert last(model)[1] == pytest.approx((1 - 0.2 * 0.6) * (1 - 0.3 * 0.5) * 0.9)


@pytest.mark.parametrize(
    ("kind", "old", "new", "line", "cause"),
    [
        ("bif", "discrete [2] { f t }", "continuous", 3, "`continuous` are not supported"),
        ("bif", "[2] { f t }", "[3] { f t }", 3, "3 states, but lists 2"),
        ("bif", "{ f t }", "{ f f }", 3, "`f` twice"),
        ("bif", "variable C", "variable A", 6, "`A` is declared twice"),
        ("bif", "C | A, B", "C | A, D", 9, "no variable `D`"),
        ("bif", "(t, f) 0.4", "(t, g) 0.4", 12, "`g` is not a state of `B`"),
        ("bif", "(t, f) 0.4", "(t, t) 0.4", 12, "given twice"),
        ("bif", "0.4, 0.6", "0.4, 0.7", 12, "`A = t, B = f` sums to 1.1"),
        ("bif", "0.4, 0.6", "0.4, nan", 12, "`nan`"),
        ("bif", "0.4, 0.6", "0.4, 0.6, 0", 12, "3 numbers"),
        ("bif", "  (t, f) 0.4, 0.6;\n", "", 9, "`A = t, B = f` is missing"),
        ("bif", "( A ) { table 0.8 0.2", "( A | C ) { default 0.8 0.2", 3, "depends on itself"),
        ("xmlbif", '"nature"><NAME>B', '"decision"><NAME>B', 5, "decision node `B` is not supported"),
        ("xmlbif", '"nature"><NAME>B', '"utility"><NAME>B', 5, "utility node `B`"),
        ("xmlbif", "<!ELEMENT", '<!ENTITY big "text"> <!ELEMENT', 2, "entity `big` is not supported"),
        ("xmlbif", "<NAME>n", "<NAME>&n;", 3, "entity"),
        ("xmlbif", "0.3 0.7", "0.3 -0.7", 8, "`-0.7`"),
        ("net", "discrete node B", "continuous node B", 3, "continuous node `B` is not supported"),
        ("net", "discrete node B", "decision B", 3, "decision node `B`"),
        ("net", "discrete node B", "utility B", 3, "utility node `B`"),
        ("net", "net {", "class Pump {", 1, "class `Pump`"),
        ("net", "data = (8 2)", "model_nodes = (); model_data = (Binomial(1, 0.2))", 5, "expressions"),
        ("net", "data = (8 2)", "label = x data = (8 2)", 5, "must end with `;`"),
        ("net", "(8 2)", "(0 0)", 5, "only zeros"),
        ("net", "(0.9 0.1) (0.7", "(0.9) (0.1 0.7", 8, "differ in length"),
        ("xdsl", "</nodes>", '<decision id="D"/></nodes>', 7, "decision node `D` is not supported"),
        ("xdsl", "</nodes>", '<equation id="D"/></nodes>', 7, "equation node `D`"),
        ("xdsl", "</nodes>", '</nodes><dynamic numslices="3"/>', 7, "dynamic networks"),
        ("xdsl", "A B", "A", 6, "8 numbers, but needs 4"),
        ("uai", "BAYES", "ID", 2, "`ID` is not supported"),
        ("uai", "3 0 1 2", "3 0 1 3", 8, "from 0 to 2"),
        ("uai", "2 0.3 0.7", "2 0.3 0.9", 10, "sums to 1.2"),
        ("uai", "2 0.3 0.7", "2 0.3", 10, "sums to"),
        ("uai", "0.1 0.9", "0.1 0.9 1", 11, "more after the last table"),
        ("uai", "2 2 2", "99999 99999 2", 8, "limit"),
    ],
)
def test_a_fault_is_named_with_its_line(kind, old, new, line, cause, load):
    text = FILES[kind].replace(old, new)
    if cause == "limit":
        text = text.replace("1 0\n1 1\n", "0\n0\n").replace("2 0.8 0.2\n2 0.3 0.7", "1 1\n1 1")
    with pytest.raises(ppl.ModelError, match=cause) as caught:
        load(kind, text)
    assert f"model.{kind}:{line}:" in str(caught.value)


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_cut_short_is_refused_with_a_place(kind, load):
    text = FILES[kind].rstrip()
    for stop in range(len(text)):
        with pytest.raises(ppl.ModelError, match=rf"model\.{kind}:\d+:\d+"):
            load(kind, text[:stop])


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_loads_or_is_refused(kind, load):
    rng, text, refused = np.random.default_rng(0), FILES[kind], 0
    for at in rng.integers(len(text), size=200):
        try:
            load(kind, text[:at] + rng.choice([*'(){}<>;,|"=#%\\-9e²\n ', ""]) + text[at + rng.integers(3) :]).to_pgm()
        except ppl.ModelError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("bif.gz", gzip.compress(BIF.encode())[:-20], "cannot read"),
        ("bif.gz", BIF.encode(), "Not a gzipped file"),
        ("net", NET.replace("a comment", "é").encode("latin-1"), "line 3: this is not UTF-8"),
        ("xdsl", XDSL.replace("ISO-8859-1", "runes").encode(), "`runes` is not supported"),
    ],
)
def test_unreadable_bytes(kind, content, cause, load):
    with pytest.raises(ppl.ModelError, match=cause):
        load(kind, content)


@pytest.mark.parametrize("text", ["2 0 1 1 0", "1\n2 0 1 1 0\n", "2\r\n0 1\r\n1 0 # seen\r\n"])
def test_uai_evidence(text, load, tmp_path):
    (tmp_path / "case.EVID").write_bytes(text.encode())
    for kind in ("uai", "bif"):
        assert last(load(kind, FILES[kind]), tmp_path / "case.EVID")[1] == pytest.approx(0.6)


def test_uai_variables_are_named_by_number(load, tmp_path):
    model = load("uai", UAI)
    assert last(model, {"0": "1", "1": 0})[1] == pytest.approx(0.6)
    assert model.infer({"0": 1, "1": "0"})["2"].probs[1] == pytest.approx(0.6)
    (tmp_path / "case.evid").write_text("2 0 1 1 0")
    reordered = ppl.parse("node extra ~ Bernoulli(0.5)\n" + model.to_pgm())
    assert last(reordered, tmp_path / "case.evid")[1] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2 0 1", "count 2"),
        ("1 3 0", "variable 3"),
        ("1 0 2", "state 2"),
        ("2 0 0 0 1", "two different states"),
        ("2\n1 0 1\n1 0 0", "2 samples"),
        ("1\n0 yes", "line 2"),
    ],
)
def test_bad_uai_evidence(text, cause, load, tmp_path):
    (tmp_path / "case.evid").write_text(text)
    with pytest.raises(ppl.DataError, match=cause):
        load("uai", UAI).infer(tmp_path / "case.evid")


def test_another_tools_format_is_refused_by_name(tmp_path):
    (tmp_path / "model.DNE").write_text("bnet Chest {};")
    with pytest.raises(ppl.ModelError, match="Netica files are not supported"):
        ppl.load(tmp_path / "model.DNE")


@pytest.mark.parametrize(("app", "expected"), [("GeNIe 4.1", 0.2), ("aGrUM 3.3.1", 0.3), ("aGrUM 9.0.0", None)])
def test_the_writer_of_an_xdsl_file_decides_the_order_of_parents(app, expected, tmp_path):
    states = '<state id="no"/><state id="yes"/>'
    roots = "".join(f'<cpt id="{name}">{states}<probabilities>0.5 0.5</probabilities></cpt>' for name in "ab")
    (tmp_path / "model.xdsl").write_text(
        f'<smile><nodes>{roots}<cpt id="c">{states}<parents>a b</parents>'
        "<probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6</probabilities></cpt></nodes>"
        f'<extensions><genie app="{app}"/></extensions></smile>'
    )
    if expected:
        assert ppl.load(tmp_path / "model.xdsl").query("P(c = no | a = no, b = yes)") == pytest.approx(expected)
    else:
        with pytest.raises(ppl.ModelError, match="order of its own"):
            ppl.load(tmp_path / "model.xdsl")


def test_xmlbif_under_the_extension_of_bif(tmp_path):
    model = ppl.load("sprinkler")
    (written,) = model.save(tmp_path / "weka.xml")
    assert ppl.load(written.rename(tmp_path / "weka.bif")).query("P(Rain = true)") == pytest.approx(0.5)
