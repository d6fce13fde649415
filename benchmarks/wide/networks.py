"""Random Bayesian networks, beside pyAgrum."""

import itertools

import numpy as np

from wide.task import Task

LABELS = ("low", "mid", "high", "top")
# A node's parents are among this many before it, which bounds the width.
REACH = 8


def network_text(nodes):
    rng, lines = np.random.default_rng(nodes), ["network made { }"]
    labels = [LABELS[:size] for size in rng.integers(2, 5, nodes)]
    lines += [
        f"variable v{at} {{ type discrete [{len(own)}] {{ {', '.join(own)} }}; }}" for at, own in enumerate(labels)
    ]
    for at, own in enumerate(labels):
        parents = rng.permutation(np.arange(max(0, at - REACH), at))[: rng.integers(1, 4)]
        lines.append(f"probability ( v{at}{' | ' * bool(at)}{', '.join(f'v{each}' for each in parents)} ) {{")
        for case in itertools.product(*(labels[each] for each in parents)):
            chances = (1 + rng.multinomial(1024 - len(own), rng.dirichlet(np.ones(len(own))))) / 1024
            lines.append(f"  {'(' + ', '.join(case) + ')' if case else 'table'} {', '.join(map(str, chances))};")
        lines.append("}")
    return "\n".join(lines)


def loaded(path):
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    return pyagrum, pyagrum.loadBN(str(path))


def cases_of(path, rows, seed):
    import pandas

    import ppl

    return pandas.DataFrame(ppl.load(path).simulate(n=rows, seed=seed))


class OnNetwork(Task):
    """Each call observes a new tenth of the nodes."""

    unit, sizes, model_file, data_suffix = "nodes", (20, 1000), "model.bif", ".json"

    def text(self, size):
        return network_text(size)

    def sampler(self, path, size):
        cases = cases_of(path, 200, 0)
        return lambda seed: cases.iloc[seed].sample(size // 10, random_state=seed).to_dict()


class Marginals(OnNetwork):
    feature, command, typed = "every marginal", "run {model} {data} --threads 1 --out {out}", ":summary"
    method, engine, options = "auto", "LazyPropagation", ()

    def ours(self, model, data):
        posterior = model.infer(data, method=self.method, threads=1, **dict(self.options))
        return np.concatenate([posterior[node].probs for node in model.graph.nodes])

    def tune(self, engine):
        return engine

    def by_pyAgrum(self, path):
        gum, network = loaded(path)
        engine = self.tune(getattr(gum, self.engine)(network))

        def solve(data):
            engine.setEvidence(data)
            engine.makeInference()
            return np.concatenate([engine.posterior(node).toarray() for node in range(network.size())])

        return solve


class Propagation(Marginals):
    feature, method, engine = "`belief-propagation`", "belief-propagation", "LoopyBeliefPropagation"
    command, setting = f"{Marginals.command} --method {method}", (f":method {method}",)
    sizes, tolerance = (20, 300), 0.01

    def tune(self, engine):
        engine.setEpsilon(1e-8)
        engine.setMinEpsilonRate(0)
        return engine


class Weighting(Marginals):
    """Three nodes are observed, and 20,000 cases drawn."""

    feature, method, engine = "`likelihood-weighting`", "likelihood-weighting", "WeightedSampling"
    command, setting = f"{Marginals.command} --method {method} --draws 5000", (f":method {method} draws=5000",)
    sizes, options, tolerance = (20, 100), (("draws", 5000),), 0.06

    def sampler(self, path, size):
        return super().sampler(path, 30)

    def tune(self, engine):
        engine.setEpsilon(1e-300)
        engine.setMinEpsilonRate(0)
        engine.setMaxIter(20_000)
        return engine


class MostProbable(OnNetwork):
    feature, command, typed = "`map` of a network", "map {model} {data} --threads 1 --out {out}", ":map"
    sizes = 20, 80

    def sampler(self, path, size):
        """Only nodes with no children are observed. pyAgrum raises an error on most other evidence, or more nodes."""
        import ppl

        cases = cases_of(path, 200, 0).drop(columns=[parent for parent, _ in ppl.load(path).graph.edges])
        return lambda seed: cases.iloc[seed].to_dict()

    def ours(self, model, data):
        return [model.map(data, threads=1).log_joint]

    def by_pyAgrum(self, path):
        gum, network = loaded(path)
        engine = gum.LazyPropagation(network)

        def solve(data):
            engine.setEvidence(data)
            return [network.log2JointProbability(engine.mpe()) * np.log(2)]

        return solve


class Separation(OnNetwork):
    feature = "d-separation"
    command, typed = "graph {model} separated v0 v19 --given v8 v9 v10", ":independent v0, v19 | v8, v9, v10"

    def sampler(self, path, size):
        return lambda seed: {"names": [f"v{at}" for at in np.random.default_rng(seed).permutation(size)[:5]]}

    def ours(self, model, data):
        first, second, *given = data["names"]
        return [model.graph.d_separated(first, second, given=given)]

    def by_pyAgrum(self, path):
        network = loaded(path)[1]
        return lambda data: [network.isIndependent(data["names"][:1], data["names"][1:2], data["names"][2:])]


class LoadAndAsk(OnNetwork):
    feature = "load a network, and ask once"

    def sampler(self, path, size):
        evidence = super().sampler(path, size)
        return lambda seed: {"path": str(path), "evidence": evidence(seed)}

    def ours(self, model, data):
        import ppl

        return Marginals().ours(ppl.load(data["path"]), data["evidence"])

    def by_pyAgrum(self, path):
        return lambda data: Marginals().by_pyAgrum(data["path"])(data["evidence"])


class OnTable(Task):
    unit, sizes, model_file, nodes = "rows", (1000, 100_000), "model.bif", 40

    def text(self, size):
        return network_text(self.nodes)

    def sampler(self, path, size):
        return lambda seed: cases_of(path, size, seed)


class Predict(OnTable):
    feature, sizes = "`predict`", (10, 2000)
    command = "predict {model} {data} -t v21 --threads 1 --out {out}"

    def sampler(self, path, size):
        return lambda seed: cases_of(path, size, seed).iloc[:, ::2]

    def ours(self, model, data):
        return model.predict(data, "v21", threads=1)["v21"].probs

    def by_pyAgrum(self, path):
        gum, network = loaded(path)
        engine = gum.LazyPropagation(network)
        engine.setTargets({"v21"})

        def posterior(row):
            engine.setEvidence(row)
            return engine.posterior("v21").toarray()

        return lambda data: np.array([posterior(row) for row in data.to_dict("records")])


class Simulate(OnTable):
    """To a data frame, of which the last column is compared."""

    feature, data_suffix, sizes = "`simulate`", ".json", (100, 100_000)
    command, typed = "simulate {model} -n {size} --threads 1 --out {out}", ":simulate! {size} {out}"

    def sampler(self, path, size):
        return lambda seed: {"rows": size, "seed": seed}

    def ours(self, model, data):
        import pandas

        return pandas.DataFrame(model.simulate(n=data["rows"], seed=data["seed"], threads=1))

    def by_pyAgrum(self, path):
        gum, network = loaded(path)
        return lambda data: gum.generateSample(network, data["rows"], with_labels=True)[0]

    def check(self, ours, theirs):
        shares = [(each["v39"] == "low").mean() for each in (ours, theirs)]
        assert abs(shares[0] - shares[1]) < 3 / np.sqrt(len(ours)), shares


class FitTables(OnTable):
    feature = "`fit` a network's tables"
    command = "fit {model} {data} --smoothing 1 --threads 1 --out fitted.bif"
    typed = ":fit {data} smoothing=1"

    def ours(self, model, data):
        return np.sort(np.ravel(model.fit(data, smoothing=1, threads=1).params["v39 table"]))

    def by_pyAgrum(self, path):
        gum, network = loaded(path)

        def solve(data):
            learner = gum.BNLearner(data, network)
            learner.useSmoothingPrior(1)
            fitted = learner.learnParameters(network.dag())
            return np.sort(fitted.cpt("v39").toarray().ravel())

        return solve


class Learn(OnTable):
    """The answer is the edges, of which ours must have no more wrong."""

    feature, sizes = "`learn_structure`", (1000, 50_000)
    command = "learn {data} --threads 1 -o learned.bif"

    def sampler(self, path, size):
        import ppl

        self.truth = ppl.load(path)
        return super().sampler(path, size)

    def ours(self, model, data):
        import ppl

        return ppl.learn_structure(data, threads=1).graph.edges

    def by_pyAgrum(self, path):
        gum = loaded(path)[0]

        def solve(data):
            learner = gum.BNLearner(data)
            learner.useGreedyHillClimbing()
            return [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]

        return solve

    def check(self, ours, theirs):
        import ppl

        assert ppl.structural_distance(ours, self.truth) <= ppl.structural_distance(theirs, self.truth)


TASKS = [Marginals, MostProbable, LoadAndAsk, Predict, Simulate, Separation, Propagation, Weighting, FitTables, Learn]
