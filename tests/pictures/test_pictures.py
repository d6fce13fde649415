"""Diagrams and charts: what they hold is read back from the files and figures that they make."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import library
from ppl.cli.main import main
from ppl.pictures import elements
from ppl.pictures.picture import SHADE

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
ODD = ["<script>", 'a"b', "$x$", "=1+1", "\\N", "&amp;", "]]>", "_x"]
ODD_MODEL = f"""
    node `<b>$y$`[2]: {{{", ".join(map(json.dumps, ODD))}}} ~ Categorical({[1 / 8] * 8})
    node `a"b\\G` ~ Bernoulli(if `<b>$y$`[0] == "$x$" then 0.1 else 0.6)"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(svg):
    root = ElementTree.fromstring(svg)
    assert not [part for part in root.iter() if part.tag.endswith(("script", "}b"))]
    return ["".join(part.itertext()).strip() for part in root.iter("{http://www.w3.org/2000/svg}text")]


class Read:
    """A diagram as Graphviz understands it. A factor is named after its number."""

    def __init__(self, diagram):
        found = json.loads(
            subprocess.run(["dot", "-Tdot_json"], input=diagram.dot.encode(), capture_output=True).stdout
        )
        objects = found["objects"]
        name = [html.unescape(each.get("label") or each["name"]) for each in objects]
        vertices = range(found["_subgraph_cnt"], len(objects))
        self.fills = {name[at]: objects[at].get("fillcolor") for at in vertices}
        self.plates = {name[at]: {name[inner] for inner in objects[at]["nodes"]} for at in range(vertices.start)}
        self.edges = {(name[edge["tail"]], name[edge["head"]]) for edge in found["edges"]}
        self.shaded = {key for key, fill in self.fills.items() if fill == SHADE}
        squares = [name[at] for at in vertices if objects[at].get("shape") == "square"]
        self.scopes = sorted(sorted({*sum((e for e in self.edges if f in e), ())} - {f}) for f in squares)


@needs_graphviz
def test_plates_nest_and_observed_nodes_are_shaded():
    found = Read(ppl.load("lda").draw({"w": [["a", "b"]]}))
    assert found.plates == {"topics": {"phi"}, "d in docs": {"theta", "z", "w"}, "n in tokens[d]": {"z", "w"}}
    assert found.edges == {("eta", "phi"), ("alpha", "theta"), ("theta", "z"), ("z", "w"), ("phi", "w")}
    assert found.shaded == Read(ppl.load("lda").draw(observed="w")).shaded == {"w"}


@needs_graphviz
def test_shading_needs_no_more_data_than_it_is_given():
    model = ppl.parse("""
        node a[groups] ~ Normal(0, 1); node b ~ Normal(0, 1); observe b = 1
        plate i in N { data g[i]: groups; node y[i] ~ Normal(a[g[i]], 1) }""")
    assert Read(model.draw()).shaded == {"b"}
    assert Read(model.draw({"y": [1, 2]})).shaded == {"b", "y"}
    assert Read(model.draw({"y": [1, None], "g": [0, 1]})).fills["y"] == f"{SHADE};0.5:white"
    with pytest.raises(ppl.DataError, match="names nothing"):
        model.draw({"yy": [1]})


@needs_graphviz
def test_factor_graphs():
    families = [["Cloudy"], ["Cloudy", "Rain"], ["Cloudy", "Sprinkler"], ["Grass", "Rain", "Sprinkler"]]
    assert Read(ppl.load("sprinkler").draw(kind="factors")).scopes == families
    scopes = Read(ppl.load("ising").draw({"n": 3}, "factors")).scopes
    assert (sum(len(scope) == 1 for scope in scopes), sum(len(scope) == 2 for scope in scopes)) == (9, 12)
    assert ["phi", "w", "z"] in Read(ppl.load("lda").draw(kind="factors")).scopes


@needs_graphviz
def test_a_network_shows_its_marginals_and_an_intervention_cuts_arrows():
    model = ppl.load("sprinkler")
    shown = " ".join(texts(model.draw({"Grass": "wet"}, "network").svg))
    assert "Rain false 29.2% true 70.8%" in shown and "Grass = wet" in shown
    forced = model.draw(kind="network", do={"Sprinkler": True}, method="enumerate")
    assert "do(Sprinkler)" in texts(forced.svg) and forced.dot.count("->") == 3
    assert "= true" in texts(ppl.load("xor").draw({"Z": True}, "network").svg)


@needs_graphviz
def test_labels_stay_text_in_diagrams():
    model = ppl.parse(ODD_MODEL)
    assert {"<b>$y$", 'a"b\\G'} <= set(texts(model.draw().svg))
    assert set(ODD) <= set(texts(model.draw(kind="network", method="enumerate").svg))
    assert "a\ufffdb" in texts(ppl.parse('node x: {"a\\u0000b", c} ~ Categorical([0.5, 0.5])').draw(kind="network").svg)


@pytest.mark.parametrize("kind", ["auto", "density", "sequence"])
def test_labels_stay_text_in_charts(kind):
    shown = texts(ppl.plot(ppl.parse(ODD_MODEL).infer(), "<b>$y$", kind).svg)
    assert set(ODD) <= set(shown) and any("<b>$y$" in text for text in shown)


def test_states_along_a_sequence():
    posterior = ppl.load("casino").infer(library.sample_data("casino"))
    (axes,) = ppl.plot(posterior).figure.axes
    tops, edges, bottoms = axes.patches[1].get_data()
    assert tops - bottoms == pytest.approx(posterior["die"].probs[:, 1])
    assert edges == pytest.approx(np.arange(41) - 0.5)


def test_a_grid_is_an_image():
    posterior = ppl.load("ising").infer(library.sample_data("ising"), method="enumerate")
    image = ppl.plot(posterior["s"]).figure.axes[0].images[0].get_array()
    assert np.asarray(image) == pytest.approx(posterior["s"].probs[..., 1])


@pytest.mark.slow
def test_a_long_axis_of_names_shows_its_largest():
    names = [a + b for a in "abcdefghijkl" for b in "abcdefghijkl"]
    posterior = ppl.parse("data m[V]; node x[V] ~ Normal(m, 1)").infer({"V": names, "m": np.arange(144)})
    (axes,) = ppl.plot(posterior).figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == names[:-11:-1]


@needs_graphviz
@pytest.mark.slow
def test_a_network_shows_numbers_by_their_mean_and_sd():
    assert "20 ± 5" in texts(ppl.load("gaussian").draw(kind="network").svg)


@pytest.mark.slow
def test_exact_intervals_and_densities():
    posterior = ppl.parse("node x ~ Normal(3, 2); node y[2] ~ Normal(x, 1.5)").infer()
    density, intervals = ppl.plot(posterior).figure.axes
    places, heights = density.lines[0].get_data()
    assert heights == pytest.approx(stats.norm(3, 2).pdf(places))
    assert intervals.collections[0].get_segments()[1][:, 0] == pytest.approx(stats.norm(3, 2.5).interval(0.9))
    with pytest.raises(ppl.ModelError, match="needs a sampler's draws"):
        ppl.plot(posterior, "x", "trace")


def test_a_smoothed_density_respects_a_bound():
    places, heights = elements.smoothed(np.random.default_rng(0).exponential(size=40_000))
    assert places.min() > 0
    assert heights == pytest.approx(np.exp(-places), abs=0.09)


def test_ranks_show_a_stray_chain_and_no_false_one():
    draws = np.random.default_rng(0).integers(2, size=(4, 4000)).astype(float)
    assert stats.chisquare(elements.rank_counts(draws).ravel()).pvalue > 0.01
    draws[3] += 5
    assert elements.rank_counts(draws)[3].tolist() == [0] * 15 + [800] * 5


def test_a_sampler_s_charts_show_its_draws_and_its_verdict():
    model = ppl.parse("node p[3] ~ Dirichlet(1); node c ~ Categorical(p)")
    posterior = model.infer({"c": 1}, method="gibbs", chains=2, draws=60, seed=0)
    chart = ppl.plot(posterior, "p[0]", "trace")
    assert (np.array([line.get_ydata() for line in chart.figure.axes[0].lines]) == posterior["p[0]"].draws).all()
    assert "NOT CONVERGED" in " ".join(texts(chart.svg))
    stems = ppl.plot(posterior, "p[0]", "autocorrelation").figure.axes[0].collections[0].get_segments()
    assert [stem[1, 1] for stem in stems] == pytest.approx(posterior["p[0]"].autocorrelation())
    assert len(ppl.plot(posterior, kind="rank").figure.axes) == 3


def test_what_is_left_out_is_said():
    posterior = ppl.parse("node x[103] ~ Bernoulli(0.5)").infer({"x": [True] * 103}, method="enumerate")
    assert ppl.plot(posterior, "x", "intervals").figure.get_supxlabel().startswith("not shown: 3 more elements")
    with pytest.raises(ppl.Intractable, match="the limit is 2,500"):
        ppl.load("ising").draw({"n": 60}, "network")


@needs_graphviz
def test_commands_write_pictures(capsys):
    assert main(["draw", "casino", "a.png"]) == main(["draw", "casino", "-o", "a.svg"]) == main(["draw", "casino"]) == 0
    assert texts(capsys.readouterr().out) == texts(Path("a.svg").read_text())
    assert main(["run", "casino", "--plot", "b.png"]) == 0
    assert Path("a.png").read_bytes()[:4] == Path("b.png").read_bytes()[:4] == b"\x89PNG"
    assert main(["run", "sprinkler", "-q", "P(Rain | Grass = wet)", "--plot", "c.svg", "--plot-kind", "network"]) == 0
    assert "70.8%" in texts(Path("c.svg").read_text())
    capsys.readouterr()
    assert main(["run", "casino", "--plot", "b.jpg"]) == 1
    assert not capsys.readouterr().out


def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    model = ppl.load("sprinkler")
    assert len(re.findall("->", model.draw().save("a.dot").read_text())) == 4
    with pytest.raises(ppl.Error, match="apt install graphviz"):
        model.draw().save("a.svg")
    with pytest.raises(ppl.Error, match="pip install matplotlib"):
        ppl.plot(model.infer())
    assert not Path("a.svg").exists()


def test_numbered_groups_are_not_joined_like_steps():
    model = ppl.parse("node a[J] ~ Normal(0, 1); plate i in N { data g[i]: J; node y[i] ~ Normal(a[g[i]], 1) }")
    (axes,) = ppl.plot(model.infer({"g": list(range(30)), "y": [0.5] * 30})).figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [f"a[{at}]" for at in range(30)]


@pytest.mark.parametrize("asked", [[], ["-t", "Rain"]])
def test_a_saved_result_is_plotted(asked):
    assert main(["run", "sprinkler", *asked, "--set", "Grass=wet", "--out", "lawn.ppl"]) == 0
    assert main(["show", "lawn.ppl", "-q", "P(Rain)", "--plot", "rain.svg"]) == 0
    assert "0.708" in Path("rain.svg").read_text(encoding="utf-8")
