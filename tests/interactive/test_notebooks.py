"""Results as HTML, pandas and xarray, and the magic in a real kernel."""

import sys
from html.parser import HTMLParser
from shutil import which
from xml.etree import ElementTree

import numpy as np
import pytest

import ppl

pandas, xarray = pytest.importorskip("pandas"), pytest.importorskip("xarray")

ODD = ["<script>", 'a"b', "=1+1", "\x1b[2J"]
SHOPS = r"""
domain Kind = {"<script>", "a\"b", "=1+1", "\u001b[2J"}
node `<b>kind`: Kind ~ Categorical([0.1, 0.2, 0.3, 0.4])
plate s in shops { data p[s]; node open[s] ~ Bernoulli(p[s]) }
"""
DATA = {"p": {"007": 0.25, "None": 0.75}}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_tables_keep_labels_as_text():
    model = ppl.parse(SHOPS)
    posterior = model.infer(DATA)
    joint, best = model.query("P(`<b>kind`, open)", DATA), model.map(DATA, method="enumerate")
    for result in (posterior, posterior.summary(), posterior["<b>kind"], joint, best):
        page = Page(result._repr_html_())
        assert page.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "p", "small", "br"}
        assert any("<b>kind" in text for text in page.texts) and '"\\u001b[2J"' in page.texts
    assert {'"<script>"', '"a\\"b"', '"=1+1"', "0.3000", 'open["007"]'} <= set(Page(posterior._repr_html_()).texts)


def test_probabilities_under_their_labels():
    model = ppl.parse(SHOPS)
    posterior = model.infer(DATA)
    assert posterior["<b>kind"].to_pandas().iloc[0].to_dict() == pytest.approx(dict(zip(ODD, [0.1, 0.2, 0.3, 0.4])))
    assert posterior["open"].to_pandas()[True].to_dict() == pytest.approx(DATA["p"])
    assert posterior["open"].to_pandas().index.name == "shops"
    whole = posterior.to_pandas().loc['open["007"]']
    assert dict(zip(whole.state, whole.probability)) == pytest.approx({False: 0.75, True: 0.25})
    arrays = posterior.to_xarray()
    assert arrays["open"].sel(shops="None", open_state=True) == pytest.approx(0.75)
    assert arrays["<b>kind_state"].values.tolist() == ODD
    joint = model.query("P(`<b>kind`, open)", DATA)
    assert joint.to_pandas()["=1+1", True, False] == pytest.approx(0.3 * 0.25 * 0.25)
    assert joint.to_xarray().loc["=1+1", True, False] == pytest.approx(0.3 * 0.25 * 0.25)
    best = model.map(DATA, method="enumerate")
    assert best.to_pandas().tolist() == [ODD[3], False, True]
    assert best.to_xarray()["open"].to_series().to_dict() == {"007": False, "None": True}


def test_a_frame_is_a_copy():
    marginal = ppl.parse(SHOPS).infer(DATA)["open"]
    frame, array = marginal.to_pandas(), marginal.to_xarray()
    frame.iloc[:] = array[:] = 0
    assert marginal.probs[:, 1] == pytest.approx([0.25, 0.75])


def test_repeated_and_ragged_axes():
    model = ppl.parse("""domain D = 1..2
    plate i in D, j in D { node m[i, j] ~ Bernoulli((2 * i + j) / 10) }
    plate d in docs { plate n in tokens[d] { data p[d, n]; node z[d, n] ~ Bernoulli(p[d, n]) } }""")
    posterior = model.infer({"p": [[0.1], [], [0.2, 0.3]]}, method="enumerate")
    assert posterior["m"].to_pandas().loc[(2, 1), True] == pytest.approx(0.5)
    assert posterior["z"].to_pandas()[True].to_dict() == pytest.approx({(0, 0): 0.1, (2, 0): 0.2, (2, 1): 0.3})
    arrays = posterior.to_xarray()
    assert arrays["m"].sel(D=1, D_1=2, m_state=True) == pytest.approx(0.4)
    assert arrays["z"].sel(z_state=True).groupby("z_docs").sum().values == pytest.approx([0.1, 0.5])


@pytest.mark.slow
def test_statistics_draws_and_cases():
    model = ppl.parse("""domain G = {a, b}; data c[G] = [1, 5]
    plate g in G { node x[g] ~ Laplace(c[g], 1) }; node chain: {u, v} ~ Categorical([0.5, 0.5])""")
    posterior = model.infer(seed=0)
    assert posterior["x"].to_pandas()["mean"].to_dict() == pytest.approx({"a": 1, "b": 5}, abs=0.15)
    assert posterior.to_xarray()["x"].sel(G="b", statistic="95%") == pytest.approx(5 + np.log(10), abs=0.3)
    draws, arrays = posterior.to_pandas(draws=True), posterior.to_xarray(draws=True)
    assert draws.loc[(2, 7), "x[b]"] == posterior["x"].draws[2, 7, 1] == arrays["x"].sel(chain_=2, draw=7, G="b")
    assert set(draws["chain"]) == {"u", "v"}

    found = ppl.load("sprinkler").predict({"Cloudy": [True, False]}, ["Rain", "Grass"])
    assert found.to_pandas()["Rain", "true"].tolist() == pytest.approx([0.8, 0.2])
    assert found.to_xarray()["Rain"].sel(Rain_state=True).to_series().tolist() == pytest.approx([0.8, 0.2])


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ppl.Error, match="pip install xarray"):
        ppl.parse(SHOPS).infer(DATA).to_xarray()


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """What a cell shows, each as a dict by media type; an error as `traceback`, and a stream by its name."""
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    # With no folder of kernels, it is this interpreter's own.
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(cwd=tmp_path)
    client = manager.blocking_client()
    client.start_channels()
    client.wait_for_ready(timeout=120)

    def run(code):
        messages = []
        client.execute_interactive(
            code, output_hook=lambda each: messages.append(each["content"]), stop_on_error=False, timeout=120
        )
        return [
            each.get("data") or ({each["name"]: each["text"]} if "text" in each else {"traceback": each["traceback"]})
            for each in messages
            if each.keys() & {"data", "text", "traceback"}
        ]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_in_a_kernel(run_cell):
    assert run_cell(f"%load_ext ppl\np = {DATA['p']}") == []
    picture, table, event = run_cell(f"%%pgm shops data={{'p': p}}{SHOPS}query P(`<b>kind`)\nquery P(all(open))")
    if which("dot"):
        assert "<b>kind" in "".join(ElementTree.fromstring(picture["image/svg+xml"]).itertext())
    assert '"<script>"' in Page(table["text/html"]).texts and "script" not in Page(table["text/html"]).tags
    assert "= 0.1875" in event["text/html"] and "= 0.1875" in event["text/plain"]

    (error,) = run_cell("%%pgm shops\nnode x ~ Bernouli(0.5)")
    assert error["traceback"][0].startswith("<cell>:1:10: error:") and len(error["traceback"]) == 4
    (shown,) = run_cell("shops.infer({'p': p})")
    assert "0.7500" in Page(shown["text/html"]).texts

    assert "pass `data=`" in run_cell(f"%%pgm{SHOPS}query P(open)")[-1]["stderr"]
    assert run_cell("model.graph.nodes") == [{"text/plain": "['<b>kind', 'open']"}]
    assert "%%pgm [NAME]" in run_cell("%%pgm two names\nnode x ~ Bernoulli(0.5)")[0]["stderr"]
