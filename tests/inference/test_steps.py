"""Each kind of step against a closed form or a quadrature, and the plan that picks it."""

import functools

import numpy as np
import pytest
from scipy import special, stats

import ppl

Y = np.array([0.8, 2.1, -0.3, 1.4, 1.1, 0.2, 1.9, 0.6, 1.0, 2.5])
COUNTS = np.array([2, 0, 5, 1, 3])
LINE, HALF_LINE, UNIT = np.linspace(-12, 12, 24001), np.linspace(1e-4, 40, 80001), np.linspace(1e-5, 1 - 1e-5, 20001)


def normal_data(mean, sd):
    return stats.norm.logpdf(Y[:, None], mean, sd).sum(axis=0)


def poisson_data(rate):
    return stats.poisson.logpmf(COUNTS[:, None], rate).sum(axis=0)


def assert_moments(found, mean, sd):
    assert np.all(found.ess_bulk > 400)
    assert np.all(np.abs(found.mean - mean) < 5 * found.mcse), (found.mean, mean)
    assert np.all(np.abs(found.sd / sd - 1) < 8 / np.sqrt(np.minimum(found.ess_bulk, found.ess_tail))), (found.sd, sd)


def on_grid(grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    return mean, np.sqrt((weights * (grid - mean) ** 2).sum())


# The model for `x`, the Gibbs step that it should get, a grid, and the log posterior there.
ONE_UNKNOWN = [
    (
        "node x ~ Normal(1, 2); node y[n] ~ Normal(3 - x / 2, 1.5)",
        "Normal",
        LINE,
        lambda x: stats.norm.logpdf(x, 1, 2) + normal_data(3 - x / 2, 1.5),
    ),
    ("node x: real; node y[n] ~ Normal(x, var = 2)", "Normal", LINE, lambda x: normal_data(x, 2**0.5)),
    (
        "node x ~ Gamma(2, 3); node y[n] ~ Normal(1, precision = 2 * x)",
        "Gamma",
        HALF_LINE,
        lambda x: stats.gamma.logpdf(x, 2, scale=1 / 3) + normal_data(1, (2 * x) ** -0.5),
    ),
    (
        "node x ~ Gamma(2, 3); let sd = 1 / sqrt(x); node y[n] ~ Normal(1, sd)",
        "Gamma",
        HALF_LINE,
        lambda x: stats.gamma.logpdf(x, 2, scale=1 / 3) + normal_data(1, x**-0.5),
    ),
    (
        "node x ~ InverseGamma(4, 3); node y[n] ~ Normal(1, sqrt(x))",
        "InverseGamma",
        HALF_LINE,
        lambda x: stats.invgamma.logpdf(x, 4, scale=3) + normal_data(1, x**0.5),
    ),
    (
        "node x: positive; node y[n] ~ Normal(1, x)",
        "InverseGamma (for its square)",
        HALF_LINE,
        lambda x: normal_data(1, x),
    ),
    ("node x ~ Exponential(2); node k[m] ~ Poisson(3 * x)", "Gamma", HALF_LINE, lambda x: -2 * x + poisson_data(3 * x)),
    (
        "node x ~ Uniform(0, 1); node k[m] ~ Binomial(6, 1 - x)",
        "Beta",
        UNIT,
        lambda x: 11 * np.log1p(-x) + 19 * np.log(x),
    ),
    ("node x ~ Beta(2, 3); node k[m] ~ Geometric(x)", "Beta", UNIT, lambda x: 6 * np.log(x) + 13 * np.log1p(-x)),
    (
        "node x ~ Cauchy(0, 1); node y[n] ~ Normal(x, 4)",
        None,
        LINE,
        lambda x: stats.cauchy.logpdf(x) + normal_data(x, 4),
    ),
    (
        "node x ~ Normal(0, 1); node k[m] ~ Poisson(log_rate = x)",
        None,
        LINE,
        lambda x: stats.norm.logpdf(x) + poisson_data(np.exp(x)),
    ),
    ("node x ~ Uniform(0, 1.5); node k[m] ~ Poisson(x)", None, 1.5 * UNIT, poisson_data),
    (
        "node x: unit ~ Normal(0, 1); node y[n] ~ Normal(x, 2)",
        None,
        UNIT,
        lambda x: stats.norm.logpdf(x) + normal_data(x, 2),
    ),
    (
        "node x ~ LogNormal(0, 1); node y[n] ~ Laplace(1, x)",
        None,
        HALF_LINE,
        lambda x: stats.lognorm.logpdf(x, 1) + stats.laplace.logpdf(Y[:, None], 1, x).sum(axis=0),
    ),
    (
        "node x ~ Normal(0, 1); node y[n] ~ Normal(x^2, 2)",
        None,
        LINE,
        lambda x: stats.norm.logpdf(x) + normal_data(x**2, 2),
    ),
    (
        "node x ~ Poisson(4); node k[m] ~ Binomial(x, 0.3)",
        None,
        np.arange(5, 60),
        lambda x: stats.poisson.logpmf(x, 4) + stats.binom.logpmf(COUNTS[:, None], x, 0.3).sum(axis=0),
    ),
    (
        "node x ~ Binomial(100000, 0.00005); node k[m] ~ Poisson(x)",
        None,
        np.arange(1, 60),
        lambda x: stats.binom.logpmf(x, 100000, 0.00005) + poisson_data(x),
    ),
    (
        "node x ~ Geometric(0.1); node k[m] ~ DiscreteUniform(0..x)",
        None,
        np.arange(5, 300),
        lambda x: x * np.log(0.9) - 5 * np.log(x + 1),
    ),
]


@pytest.mark.parametrize("method", ["gibbs", "mh"])
@pytest.mark.parametrize(("text", "family", "grid", "log_density"), ONE_UNKNOWN, ids=[row[0] for row in ONE_UNKNOWN])
def test_one_unknown_against_quadrature(text, family, grid, log_density, method):
    model, data = ppl.parse(text), {"y": Y} if "y[n]" in text else {"k": COUNTS}
    assert model.explain(data, method="gibbs").steps == [
        f"`x`: conjugate {family} draw" if family else "`x`: slice sampling"
    ]
    assert_moments(model.infer(data, method=method, seed=2, draws=10_000)["x"], *on_grid(grid, log_density(grid)))


@pytest.fixture(params=["gibbs", "mh"])
def run(request):
    def infer(text, data=None, **options):
        return ppl.parse(text).infer(data, method=request.param, seed=4, **{"draws": 10_000, **options})

    return infer


def test_overrelaxed_variance_keeps_its_whole_distribution():
    posterior = ppl.parse("node x ~ Gamma(1, 1); node k ~ Poisson(x)").infer(
        {"k": 4}, method="gibbs", seed=0, draws=100_000
    )
    assert stats.kstest(posterior["x"].draws[:, ::10].ravel(), stats.gamma(5, scale=0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_conjugacy_does_not_depend_on_the_data(run, order):
    data = {"x": np.array([1, 3])[order], "y": np.array([1, 6])[order]}
    assert_moments(run("node b ~ Normal(0, 1); data x[n]; node y[n] ~ Normal(x * b, 1)", data)["b"], 19 / 11, 11**-0.5)


def test_dirichlet_keeps_a_state_that_was_never_seen(run):
    text = "domain D = {a, b, c}; node p[D] ~ Dirichlet(1); node x[n] ~ Categorical(p)"
    mean = np.array([1 / 2, 1 / 3, 1 / 6])
    assert_moments(run(text, {"x": list("aab")})["p"], mean, np.sqrt(mean * (1 - mean) / 7))


def test_rows_of_a_dirichlet_picked_by_data_and_by_counts(run):
    text = "node p[2, 3] ~ Dirichlet(0.5); plate i in n { data g[i]: 2; node x[i, 3] ~ Multinomial(4, p[g[i]]) }"
    alpha = 0.5 + np.array([[5, 3, 0], [0, 1, 3]])
    mean, total = alpha / alpha.sum(axis=1, keepdims=True), alpha.sum(axis=1, keepdims=True)
    found = run(text, {"g": [0, 1, 0], "x": [[2, 2, 0], [0, 1, 3], [3, 1, 0]]})["p"]
    assert_moments(found, mean, np.sqrt(mean * (1 - mean) / (total + 1)))


def test_simplex_that_is_not_conjugate(run):
    points = np.random.default_rng(0).dirichlet([2, 2, 2], 2_000_000)
    weights = special.softmax(stats.norm.logpdf(0.9, points[:, 0] - points[:, 2], 0.4))
    mean = weights @ points
    found = run("node p[3] ~ Dirichlet(2); node y ~ Normal(p[0] - p[2], 0.4)", {"y": 0.9})["p"]
    assert_moments(found, mean, np.sqrt(weights @ (points - mean) ** 2))


def gaussian(precision, linear):
    covariance = np.linalg.inv(precision)
    return covariance @ linear, np.sqrt(np.diag(covariance))


def test_regression_through_a_matrix_product(run):
    design = np.random.default_rng(1).normal(size=(10, 3))
    found = run("data X[n, k]; node b[k] ~ Normal(0, 2); node y[n] ~ Normal(X @ b, 0.5)", {"X": design, "y": Y})["b"]
    assert_moments(found, *gaussian(np.eye(3) / 4 + 4 * design.T @ design, 4 * design.T @ Y))


@pytest.mark.parametrize(
    "walk",
    [
        "node x[t] ~ Normal(if first(t) then 0 else x[t - 1], 1)",
        "node e[t] ~ Normal(0, 1); let x[t] = e[t] + (if first(t) then 0 else x[t - 1])",
    ],
)
def test_random_walk_with_gaps(run, walk):
    y = np.array([0.5, np.nan, 2.0, 1.5, np.nan])
    steps, seen = np.eye(5) - np.eye(5, k=-1), ~np.isnan(y)
    found = run(f"plate t in n {{ {walk}; node y[t] ~ Normal(x[t], 1) }}", {"y": y})
    mean, sd = gaussian(steps.T @ steps + np.diag(seen), np.nan_to_num(y))
    assert_moments(found["x"], mean, sd)
    assert_moments(found["y[4]"], mean[4], np.hypot(sd[4], 1))


def test_partly_observed_multivariate_normal(run):
    found = run("node x[3] ~ MvNormal([1, 2, 3], [[2, 1, 0.5], [1, 2, 1], [0.5, 1, 2]])", {"x": [None, 4, None]})
    assert_moments(found["x[0]"], 2, 1.5**0.5)
    assert_moments(found["x[2]"], 4, 1.5**0.5)


def test_unknown_inside_a_covariance_matrix(run):
    rows, grid = Y.reshape(5, 2) - 1, np.linspace(-0.999, 0.999, 2001)
    exact = [stats.multivariate_normal.logpdf(rows, cov=[[1, r], [r, 1]]).sum() for r in grid]
    found = run("node r ~ Uniform(-1, 1); node y[n, 2] ~ MvNormal(0, [[1, r], [r, 1]])", {"y": rows})
    assert_moments(found["r"], *on_grid(grid, exact))


def test_mixture_with_ordered_means(run):
    text = """
    node m[2]: ordered ~ Normal(0, 3)
    plate i in n { node z[i] ~ DiscreteUniform(2); node y[i] ~ Normal(m[z[i]], 0.6) }
    """
    low, high = np.meshgrid(LINE[::30], LINE[::30], indexing="ij")
    exact = sum(np.logaddexp(stats.norm.logpdf(y, low, 0.6), stats.norm.logpdf(y, high, 0.6)) for y in 3 * Y - 3)
    exact = np.where(low < high, exact + stats.norm.logpdf(low, 0, 3) + stats.norm.logpdf(high, 0, 3), -np.inf)
    found = run(text, {"y": 3 * Y - 3})
    assert_moments(found["m[0]"], *on_grid(low, exact))
    assert_moments(found["m[1]"], *on_grid(high, exact))


def test_large_mean_loses_no_digits(run):
    found = run("node x ~ Cauchy(1e9, 1000); node y[n] ~ Normal(x, 1)", {"y": 1e9 + Y})["x"]
    assert_moments(found, 1e9 + Y.mean(), 10**-0.5)


def test_small_shapes_keep_their_mass_near_zero(run):
    found = run(
        "node g ~ Gamma(0.001, 1); node k ~ Poisson(g); node p[3] ~ Dirichlet(0.001); node z ~ Categorical(p)",
        {"k": 0, "z": 1},
    )
    assert found.prob("g < 1e-200") == pytest.approx(stats.gamma.cdf(1e-200, 0.001, scale=0.5), abs=0.04)
    assert np.all(found["p"].draws > 0)
    np.testing.assert_allclose(found["p"].draws.sum(axis=-1), 1)


def test_shape_is_learned_from_values_too_near_one_for_a_double(run):
    grid = HALF_LINE[:20_000] / 20
    exact = stats.gamma.logpdf(grid, 2, scale=0.01) + 2 * stats.betabinom.logpmf(3, 3, 1, grid)
    found = run("node b ~ Gamma(2, 100); node p[2] ~ Beta(1, b); node k[2] ~ Binomial(3, p)", {"k": [3, 3]})
    assert_moments(found["b"], *on_grid(grid, exact))


@pytest.mark.parametrize(
    ("text", "proposal", "expected"),
    [
        ("node x ~ Gamma(3, 2)", "LogNormal(log(x), 0.8)", stats.gamma(3, scale=0.5)),
        ("node x ~ Gamma(3, 2)", "Exponential(1 / x)", stats.gamma(3, scale=0.5)),
        ("node x ~ Normal(1, 2)", "Normal(0.5 * x + 2, 3)", stats.norm(1, 2)),
        ("node x ~ Beta(2, 5)", "Uniform(x - 0.2, x + 0.4)", stats.beta(2, 5)),
        ("node x ~ Poisson(6)", "Poisson(x + 0.5)", stats.poisson(6)),
        ("node x ~ DiscreteUniform(1..6)", "DiscreteUniform(x - 1..x + 2)", stats.randint(1, 7)),
        ("node x ~ Bernoulli(0.2)", "Bernoulli(if x then 0.5 else 0.9)", stats.bernoulli(0.2)),
        ("plate i in 2 { node x[i] ~ Gamma(3, 2) }", "Gamma(4, 4 / x[i])", stats.gamma(3, scale=0.5)),
    ],
)
def test_hastings_ratio_corrects_a_lopsided_proposal(text, proposal, expected):
    posterior = ppl.parse(text).infer(method="mh", proposals={"x": proposal}, seed=0, draws=8000)
    assert_moments(posterior["x"], expected.mean(), expected.std())
    assert 0.1 < posterior.acceptance["x"] < 0.95


def test_proposals_adapt_to_any_scale_and_report_acceptance():
    model = ppl.parse("node tiny ~ Normal(0, 1e-6); node huge ~ Normal(0, 1e6); node count ~ Poisson(1e4)")
    posterior = model.infer(method="mh", seed=0)
    assert posterior.acceptance == pytest.approx(dict.fromkeys(["tiny", "huge", "count"], 0.42), abs=0.08)
    assert_moments(posterior["huge"], 0, 1e6)
    assert_moments(posterior["tiny"], 0, 1e-6)


def test_proposals_are_frozen_after_warm_up():
    posterior = ppl.parse("node x ~ Normal(0, 1e-3)").infer(method="mh", seed=0, warmup=0, draws=5000)
    assert posterior.acceptance["x"] < 0.01


def test_a_wide_total_is_kept_by_exchanges_alone():
    model = ppl.parse("node p ~ Beta(1, 1); node c[90] ~ Bernoulli(p); let s = sum(c)")
    assert not any("block" in step for step in model.explain({"s": 30}).steps)
    posterior = model.infer({"s": 30}, seed=0)
    assert posterior["p"].mean == pytest.approx(31 / 92, abs=0.005)
    np.testing.assert_allclose(posterior["c"].mean, 1 / 3, atol=0.06)


@pytest.mark.slow
def test_blocks_within_one_wide_constraint_take_few_turns():
    chances = np.linspace(0.1, 0.6, 20)
    model = ppl.parse("plate i in 20 { data p[i]; node b[i] ~ Bernoulli(p[i]) }\nlet s = sum(b)")
    data = {"p": chances, "s": 7}
    assert any("blocks" in step and "one sweep of" in step for step in model.explain(data, method="mh").steps)
    others = (functools.reduce(np.convolve, [[1 - p, p] for p in np.delete(chances, at)]) for at in range(20))
    expected = [p * sums[6] / (p * sums[6] + (1 - p) * sums[7]) for p, sums in zip(chances, others)]
    assert model.infer(data, method="mh", seed=0, draws=20_000)["b"].mean == pytest.approx(expected, abs=0.02)
