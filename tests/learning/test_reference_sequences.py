"""Published and peer results on real series."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

import ppl

CHAIN = """
data K; param initial[K]: simplex; param transition[K, K]: simplex
plate t in T { node z[t] ~ Categorical(if first(t) then initial else transition[z[t - 1]]) }
"""
POISSON = CHAIN + "param rates[K]: positive; plate t in T { node y[t] ~ Poisson(rates[z[t]]) }"
NORMAL = (
    CHAIN
    + "param means[K]; param variances[K]; plate t in T { node y[t] ~ Normal(means[z[t]], var = variances[z[t]]) }"
)
LETTERS = CHAIN + "domain Base = {A, C, G, T}; param emission[K, Base]: simplex\n"
LETTERS += "plate t in T { node y[t] ~ Categorical(emission[z[t]]) }"
MODELS = {
    "earthquakes_poisson_2": POISSON,
    "earthquakes_poisson_3": POISSON,
    "geyser_gaussian_2": NORMAL,
    "faithful_gaussian_2": NORMAL,
    "lambda_phage_categorical_2": LETTERS.replace("in T", "in steps"),
}


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "data/sequences"


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def series(folder, entry):
    if entry["file"].endswith(".fa"):
        return list("".join((folder / entry["file"]).read_text().splitlines()[1:]))
    return np.genfromtxt(folder / entry["file"], delimiter=",", names=True)[entry.get("column", "count")]


def check_smoothing(posterior, node, fixed):
    assert posterior.log_evidence == pytest.approx(fixed["log_likelihood"], rel=1e-10)
    for position, row in fixed["smoothed"].items():
        np.testing.assert_allclose(posterior[node].probs[int(position)], row, rtol=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_smoothing_viterbi_and_baum_welch(name, folder, expected):
    entry, model = expected[name], ppl.parse(MODELS[name])
    data = {key: value for key, value in entry["parameters"].items() if key != "symbols"}
    data |= {"K": len(data["initial"]), "y": series(folder, entry)}
    check_smoothing(model.infer(data), "z", entry["fixed"])
    best, fit = model.map(data), model.fit(data)
    assert best.log_joint == pytest.approx(entry["fixed"]["viterbi_log_joint"], rel=1e-10)
    assert np.bincount(best["z"]).tolist() == entry["fixed"]["viterbi_state_counts"]
    assert "".join(map(str, best["z"])).startswith(entry["fixed"].get("viterbi_path", ""))
    if starts := entry["fixed"].get("viterbi_segment_starts"):
        assert (np.flatnonzero(np.diff(best["z"])) + 1).tolist() == starts
    assert fit.converged and fit.log_likelihood == pytest.approx(entry["baum_welch"]["log_likelihood"], abs=1e-6)
    for key, values in fit.params.items():
        np.testing.assert_allclose(values, entry["baum_welch"][key], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("states", [2, 3])
def test_a_stationary_start(states, folder, expected):
    entry = expected[f"earthquakes_poisson_{states}"]
    model = ppl.parse(POISSON.replace("param initial[K]: simplex;", "").replace("initial", "stationary(transition)"))
    fit = model.fit({"K": states, "y": series(folder, entry)}, restarts=3)
    assert fit.log_likelihood == pytest.approx(entry["published"]["stationary_model_log_likelihood"], abs=1e-5)


def test_the_optimum_is_found_with_no_starting_values(folder, expected):
    entry, model = expected["earthquakes_poisson_3"], ppl.parse(POISSON)
    found = [model.fit({"K": 3, "y": series(folder, entry)}, seed=seed).log_likelihood for seed in range(20)]
    assert np.isclose(found, entry["published"]["log_likelihood"], atol=1e-4, rtol=0).sum() >= 19


def test_switching_regression(folder, expected):
    entry, table = (
        expected["fedfunds_switching_regression_2"],
        np.genfromtxt(folder / "fedfunds.csv", delimiter=",")[1:],
    )
    model = ppl.parse("""
    param transition[2, 2]: simplex; param coefficients[2, 4]; param sd: positive
    plate t in T {
      data x[t, 4]
      node z[t] ~ Categorical(if first(t) then stationary(transition) else transition[z[t - 1]])
      node y[t] ~ Normal(coefficients[z[t]] @ x[t], sd)
    }""")
    data = {"y": table[4:, 1], "x": np.column_stack([np.ones(222), table[3:-1, 1], table[4:, 2:]])}
    check_smoothing(model.infer(data | entry["parameters"]), "z", entry["fixed"])
    assert model.fit(data).log_likelihood == pytest.approx(entry["published"]["log_likelihood"], abs=1e-5)


def test_local_level_variances(folder, expected):
    model = ppl.parse("""
    param observation_variance; param level_variance
    plate t in year {
      node level[t] ~ if first(t) then Flat() else Normal(level[t - 1], var = level_variance)
      node volume[t] ~ Normal(level[t], var = observation_variance)
    }""")
    fit = model.fit(folder / "nile.csv")
    assert fit.converged and fit.params == pytest.approx(
        expected["nile_local_level"]["maximum_likelihood_diffuse_start"], rel=1e-4
    )


def test_tagger(folder, expected):
    def sentences(part):
        text = gzip.decompress((folder / f"ewt_{part}.tsv.gz").read_bytes()).decode()
        return [[line.split("\t")[:2] for line in block.split("\n")] for block in text.strip("\n").split("\n\n")]

    train, test, entry = sentences("train"), sentences("test"), expected["ewt_tagger"]
    counts = Counter(word for sentence in train for word, _ in sentence)
    codes = {word: code for code, word in enumerate((word for word, count in counts.items() if count > 1), 1)}

    def data(part):
        words = [[codes.get(word, 0) for word, _ in sentence] for sentence in part]
        return {"word": words, "words": len(codes) + 1}, [[tag for _, tag in sentence] for sentence in part]

    (known, tags), (unseen, truth) = data(train), data(test)
    tagger = ppl.load("tagger").fit(known | {"tag": tags}).model
    del unseen["words"]
    posterior, best, truth = tagger.infer(unseen), tagger.map(unseen), np.concatenate(truth)
    assert posterior.log_evidence == pytest.approx(entry["log_likelihood"], rel=1e-10)
    assert best.log_joint == pytest.approx(entry["viterbi_log_joint"], rel=1e-10)
    assert np.sum(np.concatenate(best["tag"]) == truth) == entry["viterbi_correct"]
    likeliest = np.array(posterior["tag"].states)[np.concatenate(posterior["tag"].probs).argmax(axis=1)]
    assert np.sum(likeliest == truth) == entry["marginal_argmax_correct"]
