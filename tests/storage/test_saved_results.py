"""A reopened result answers what the original did."""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli.main import main
from ppl.storage import rendering

FIRST_VERSION = Path(__file__).with_name("version1.ppl")
TOWNS = ppl.parse("""
node risky[towns] ~ Bernoulli(0.2)
plate i in people {
  data town[i]: towns
  node ill[i] ~ Bernoulli(if risky[town[i]] then 0.6 else 0.1)
}
let either = any(risky)
""")
ODD = ["<script>", 'a"b', "=1+1", "'=x", "007", "None"]
PEOPLE = {"town": ODD, "ill": [True, None, True, False, False, True]}
MEAN = ppl.parse("node m ~ Normal(0, 1); node s ~ Gamma(2, 2); plate i in N { node y[i] ~ Normal(m, s) }")


@pytest.fixture
def again(tmp_path):
    def save_and_reopen(result):
        result.save(tmp_path / "result.ppl")
        return ppl.reopen(tmp_path / "result.ppl")

    return save_and_reopen


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(words) == status
        return capsys.readouterr()[bool(status)]

    return run


@pytest.fixture(scope="module")
def sampled():
    return MEAN.infer({"y": [1.0, None, 2.5]}, method="gibbs", draws=150, warmup=50, seed=0)


def test_an_exact_posterior_keeps_its_evidence_and_answers_new_questions(again):
    arguments = {"do": {'risky["007"]': True}, "likelihood": {"risky[None]": {True: 0.9, False: 0.3}}}
    first = TOWNS.infer(PEOPLE, method="enumerate", **arguments)
    second = again(again(first))
    assert (str(second), second.log_evidence, second.exact) == (str(first), first.log_evidence, True)
    assert second.prob('risky["=1+1"] and risky["<script>"]') == pytest.approx(0.6 * 0.6)
    assert second.prob('risky["007"]') == 1
    assert second.prob("risky[None]") == pytest.approx(0.108 / (0.108 + 0.024))


def test_what_was_reported_needs_no_new_run(again, monkeypatch):
    second = again(ppl.load("sprinkler").infer({"Grass": "wet"}))
    monkeypatch.setattr("ppl.questions.asking.Question.infer", None)
    assert second["Rain"].mean == pytest.approx(0.7079, abs=1e-4)
    assert "exact, by" in str(second)


@pytest.mark.parametrize("data", [{"either": False}, {"either": None, 'risky["007"]': False}])
def test_observed_lets_and_elements(again, data):
    first = TOWNS.infer([PEOPLE, data], method="enumerate")
    assert again(first).prob("ill[1] and either") == first.prob("ill[1] and either")


def test_ragged_rows_and_inputs_that_were_measured(again):
    model = ppl.parse("""
        data N; data w[N]
        plate d in docs { node k[d] ~ Bernoulli(w[0])
          plate n in words[d] { node x[d, n] ~ Bernoulli(if k[d] then 0.9 else 0.2) } }""")
    first = model.infer({"w": [0.5, 0.1], "x": {"b": [1, None], "a": [], "c": [0]}}, method="enumerate")
    second = again(first)
    assert str(second) == str(first)
    assert second.prob("x[b, 1] and k[a]") == pytest.approx((0.81 + 0.04) / 1.1 / 2)


def test_later_changes_to_the_data_do_not_reach_the_file(again, tmp_path):
    flips = np.array([1.0, 1.0])
    model = ppl.parse("node k ~ Bernoulli(0.5); node x[N] ~ Bernoulli(if k then 0.9 else 0.1)")
    first = model.infer({"x": flips}, targets="k")
    flips[:] = 0
    assert again(first).prob("k and x[0]") == pytest.approx(0.81 / 0.82)
    first = model.infer({"N": 2}, do={"x": flips})
    flips[:] = 1
    with pytest.raises(ppl.Error, match="has changed"):
        first.save(tmp_path / "changed.ppl")


def test_a_sampled_posterior_keeps_its_draws_and_its_verdict(again, sampled):
    second = again(sampled)
    assert not second.converged and second.faults == sampled.faults
    assert str(second) == str(sampled)
    for text in ("m", "y", "y[1]", "m / s"):
        assert np.array_equal(second[text].draws, sampled[text].draws)
    assert second.prob("m > s") == sampled.prob("m > s")
    assert np.array_equal(second.log_joint(), sampled.log_joint())
    assert np.array_equal(second.simulate({"N": 2}, 5, seed=1)["y"], sampled.simulate({"N": 2}, 5, seed=1)["y"])


def test_what_a_sampler_did_not_keep_is_still_refused(again):
    second = again(MEAN.infer({"N": 0}, targets="m", method="gibbs", draws=20, warmup=5))
    assert second["m + 1"].draws.shape == (4, 20)
    with pytest.raises(ppl.ModelError, match="nothing was kept"):
        second["s"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["likelihood-weighting", "belief-propagation", "junction-tree", "gibbs"])
def test_other_methods(again, method):
    first = ppl.load("sprinkler").infer({"Grass": "wet"}, method=method, seed=0)
    second = again(first)
    assert str(second) == str(first)
    event = "Rain and Sprinkler"
    assert second.prob(event) == pytest.approx(first.prob(event), abs=0.03 * (method == "likelihood-weighting") + 1e-12)


@pytest.mark.slow
def test_an_approximation(again, monkeypatch):
    model = ppl.parse(
        "node m ~ Normal(0, 9); node p ~ Gamma(1, 1); plate i in N { node y[i] ~ Normal(m, precision=p) }"
    )
    first = model.infer({"y": [1, 2, 4]}, method="variational", seed=0)
    for most in (1000, 0):
        monkeypatch.setattr("ppl.storage.answers._MOST_DRAWN", most)
        second = again(first)
        assert (str(second), second.trace) == (str(first), first.trace)
        assert second.prob("m * p > 1") == first.prob("m * p > 1")
        assert second["2 * m"].sd == first["2 * m"].sd
    first["m"].estimates.moments[0][:] += 1
    monkeypatch.setattr(first.answer, "estimate", lambda _, found=first["m"].estimates: found)
    with pytest.raises(ppl.Intractable, match="another answer"):
        again(first).prob("m * p > 1")


@pytest.mark.slow
def test_a_filtered_answer_stays_filtered(again):
    first = ppl.load("casino").infer({"roll": [1, 6, 6, 6]}, filtered=True)
    assert again(first).prob("die[1] = loaded") == pytest.approx(0.025 / (0.025 + 0.95 / 6))


@pytest.mark.slow
def test_one_mode_of_a_topic_model(again, monkeypatch):
    rng = np.random.default_rng(0)
    corpus = {"w": (rng.integers(40, size=(400, 60)) + 40 * rng.integers(3, size=(400, 1))).tolist(), "K": 3}
    first = ppl.load("lda").infer(corpus, chains=2, draws=10, warmup=20, seed=0)
    second = again(first)
    assert str(second) == str(first) and np.array_equal(second.modes.log_joint, first.modes.log_joint)
    assert np.array_equal(second["z[7]"].probs, first["z[7]"].probs)
    assert np.array_equal(second["phi"].draws, first["phi"].draws)
    assert second.prob("theta[0, 0] > phi[0, 0]") == first.prob("theta[0, 0] > phi[0, 0]")
    monkeypatch.setattr("ppl.storage.answers._MOST_VALUES", 0)
    second = again(first)
    assert np.array_equal(second["phi"].mean, first["phi"].mean)
    with pytest.raises(ppl.ModelError, match="too many to save"):
        second["phi"].quantile(0.5)


def test_a_fit(again, command):
    Path("net.pgm").write_text("node a: {u, v} ~ Table(); node b: bool ~ Table(a)")
    Path("cases.csv").write_text("a,flag\nu,1\nv,0\nv,1\n")
    first = ppl.load("net.pgm").fit(ppl.read("cases.csv", {"b": "flag"}))
    second = again(again(first))
    assert (str(second), second.model, second.trace.tolist()) == (str(first), first.model, first.trace.tolist())
    command("fit", "net.pgm", "cases.csv", "--column", "b=flag", "--out", "fit.ppl")
    assert command("show", "fit.ppl").strip() == str(first).strip()
    assert ppl.parse(command("show", "fit.ppl", "--model")) == first.model


def test_most_probable_values(again):
    first = TOWNS.map(PEOPLE, method="enumerate")
    second = again(first)
    assert (str(second), second.log_joint) == (str(first), first.log_joint)
    assert second['risky["=1+1"] and either'] is True


def test_the_first_version_of_the_format_still_opens():
    """It holds TOWNS given PEOPLE, by `gibbs` with 500 draws."""
    found = ppl.reopen(FIRST_VERSION)
    assert found.method == "gibbs" and found["risky"].draws.shape == (4, 500, 6)
    assert found.prob('risky["=1+1"]') == pytest.approx(0.6, abs=0.04)
    assert found.prob('risky["=1+1"] and not risky["007"]') == pytest.approx(0.54, abs=0.04)


def rewritten(path, change):
    with zipfile.ZipFile(FIRST_VERSION) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def test_files_that_cannot_be_trusted_are_refused(tmp_path):
    path, pickled = tmp_path / "bad.ppl", io.BytesIO()
    np.save(pickled, np.array([print], dtype=object))
    with pytest.raises(ppl.DataError, match="allow_pickle"):
        ppl.reopen(rewritten(path, lambda name, content: pickled.getvalue() if name.endswith(".npy") else content))
    with pytest.raises(ppl.DataError, match="version 2"):
        ppl.reopen(rewritten(path, lambda _, content: content.replace(b'"version": 1', b'"version": 2')))
    with pytest.raises(ppl.DataError, match="damaged"):
        ppl.reopen(rewritten(path, lambda _, content: content.replace(b'"estimates"', b'"other"')))
    for content in (FIRST_VERSION.read_bytes()[:-100], b"", b"{}"):
        path.write_bytes(content)
        with pytest.raises(ppl.DataError, match="not a saved result"):
            ppl.reopen(path)


@pytest.mark.parametrize("name", ["a.ppl", "a.json", "a.csv"])
def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch, name):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / name).write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ppl.Error, match="No space"):
        ppl.load("sprinkler").infer().save(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "words",
    [
        ("run", "sprinkler", "-t", "Rain", "--do", "Sprinkler=true"),
        ("run", "sprinkler", "-q", "P(Rain, Cloudy | Grass = wet)", "-q", "P(Rain = true | do(Cloudy = false))"),
        ("run", "burglary"),
        ("map", "sprinkler", "--set", "Grass=wet"),
    ],
)
def test_show_prints_what_the_command_would_have(command, words):
    assert command(*words, "--out", "saved.ppl") == ""
    assert command("show", "saved.ppl") == command(*words)
    assert command("show", "saved.ppl", "--json") == command(*words, "--json")
    assert ppl.parse(command("show", "saved.ppl", "--model")) == ppl.load(words[1])


def test_show_answers_further_questions(command):
    given = ("sprinkler", "--set", "Grass=wet", "--method", "enumerate")
    command("run", *given, "--out", "saved.ppl")
    for asked in (("-q", "P(Rain and Cloudy)"), ("-q", "P(Rain | Cloudy = false)"), ("-t", "Cloudy")):
        assert command("show", "saved.ppl", *asked) == command("run", *given, *asked)
    assert "is a saved result" in command("run", "saved.ppl", status=1)
    assert "would overwrite" in command("show", "saved.ppl", "--out", "saved.ppl", status=1)
    assert "cannot write a .ppl" in command("simulate", "sprinkler", "--out", "cases.ppl", status=1)
    assert "no folder" in command("run", "sprinkler", "--out", "absent/saved.ppl", status=1)


def test_odd_labels_stay_text_and_read_back(command):
    labels = [*ODD, "@a", "-2+3*4", "+", "a,b", " x", "NA", "two\nlines"]
    Path("m.pgm").write_text(
        f"domain L = {{{', '.join(map(json.dumps, labels))}}}\nnode `=x` ~ DiscreteUniform(L); node y ~ Bernoulli(0.5)"
    )
    command("simulate", "m.pgm", "-n", "150", "--seed", "0", "--out", "cases.csv")
    command("run", "m.pgm", "--out", "answer.csv")
    for name in ("cases.csv", "answer.csv"):
        cells = {cell for row in csv.reader(io.StringIO(Path(name).read_text())) for cell in row}
        assert {"'=1+1", "'@a", "'-2+3*4", "<script>", 'a"b'} <= cells and "=1+1" not in cells
    assert json.loads(command("run", "m.pgm", "--json"))["marginals"]["=x"]["states"] == labels
    drawn = json.loads(command("simulate", "m.pgm", "-n", "150", "--seed", "0", "--json"))["=x"]
    plated = ppl.parse(f"domain L = {{{', '.join(map(json.dumps, labels))}}}\nnode `=x`[N] ~ DiscreteUniform(L)")
    assert plated.simulate("cases.csv")["=x"][0].tolist() == drawn and set(drawn) == set(labels)


def test_reports_from_python(tmp_path, sampled):
    sampled.save(tmp_path / "a.csv")
    sampled.save(tmp_path / "a.json")
    assert pd.read_csv(tmp_path / "a.csv", index_col="name")["mean"]["m"] == pytest.approx(sampled["m"].draws.mean())
    assert json.loads((tmp_path / "a.json").read_text())["marginals"]["s"]["mean"] == sampled["s"].mean
    with pytest.raises(ppl.Error, match="cannot save a result as"):
        sampled.save(tmp_path / "a.pkl")


@pytest.mark.slow
def test_a_saved_result_goes_to_arviz(command, sampled):
    import arviz

    sampled.save("saved.ppl")
    command("show", "saved.ppl", "--out", "draws.nc")
    assert np.array_equal(arviz.from_netcdf("draws.nc").posterior["m"], sampled["m"].draws)
    TOWNS.infer(PEOPLE).save("towns.nc")
    assert sorted(arviz.from_netcdf("towns.nc").posterior["towns"].values) == sorted(ODD)


def test_predictions_reopen_without_their_files(again, tmp_path):
    model = ppl.parse("""
    data chance; data noise
    node kind ~ Bernoulli(chance)
    node height ~ Normal(2 * kind, noise)
    """)
    cases, shared = tmp_path / "cases.csv", tmp_path / "shared.json"
    cases.write_text("patient;height;noise\nsecret;0,5;1\n\nsecret;3,5;2\nsecret;;1\n")
    shared.write_text('{"chance": 0.25}')
    found = again(model.predict(cases, ["kind", "height"], data=shared))
    cases.unlink(), shared.unlink()
    expected = [1 / (1 + 3 * np.exp(1)), 1 / (1 + 3 * np.exp(-1.25)), 0.25]
    np.testing.assert_allclose(found["kind"].mean, expected)
    assert found.rows.tolist() == [2, 4, 5] and found.most_probable("kind").tolist() == [False, True, False]
    assert found[1]["kind"].mean == pytest.approx(expected[1]) and found.log_evidence[2] == pytest.approx(0)
    assert b"secret" not in zipfile.ZipFile(tmp_path / "result.ppl").read("result.json")
    assert again(found).to_pandas().equals(found.to_pandas())


def test_saved_predictions_show_as_they_ran(command):
    Path("cases.csv").write_text("Grass,Sprinkler\nwet,\ndry,true\n")
    words = "predict", "sprinkler", "cases.csv", "--do", "Cloudy=true", "--likelihood", "Rain=[1,3]"
    command(*words, "--out", "cases.ppl")
    for form in ((), ("--json", "--log-evidence")):
        assert command("show", "cases.ppl", *form) == command(*words, *form)
    assert "node Rain" in command("show", "cases.ppl", "--model")
    assert "no posterior" in command("show", "cases.ppl", "-t", "Rain", status=1)


def test_csv_is_read_back_whatever_the_blocks(monkeypatch):
    monkeypatch.setattr(rendering, "_CELLS_AT_ONCE", 1)
    texts = ["a,b", 'q"r', "l\rm", "l\nm", "plain"]
    blocks = [{"text": texts, "x": np.array([0.1, np.nan, -np.inf, 1e-300, 2])}, {"x": []}, {"y": [True, 1, None]}]
    rows = list(csv.reader(io.StringIO("".join(rendering.as_csv(blocks)), newline="")))
    first = [[text, x, ""] for text, x in zip(texts, ["0.1", "", "", "1e-300", "2.0"])]
    assert rows == [["text", "x", "y"], *first, ["", "", "true"], ["", "", "1"], ["", "", ""]]
