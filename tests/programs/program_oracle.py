"""The posterior of a random program: by trying every case and point of quadrature, or by dense Gaussian algebra.

With many continuous unknowns the points are Sobol's, carried through each unknown's quantile function in turn.
"""

import copy
import math
from dataclasses import dataclass, field, replace

import numpy as np
from program_parts import pick
from scipy import special, stats


@dataclass
class Truth:
    log_evidence: float
    # For each of `Program.asked`: its chances by position, or its mean, its sd, and the sd's error from one draw.
    answers: list
    # How far the oracle itself may be out.
    margin: float = 1e-7
    # How many independent draws Sobol's points are at least as good as.
    draws: float = math.inf
    # If every unknown is finite: the highest log joint of some nodes, by their names, with the rest summed out.
    summits: dict = field(default_factory=dict)
    # An event about the first and the last finite unknown, and its chance.
    event: tuple[str, float] | None = None


def solve(writer):
    with np.errstate(all="ignore"):
        return _condition(writer) if writer.kind == "gaussian" else _enumerate(writer)


def up_to(writer, step):
    """A plain program cut off after `step`, and asked about that step alone: what filtering should give."""
    cut = copy.copy(writer)
    cut.elements = lambda depth: [at for at in writer.elements(depth) if depth < writer.depth or at[-1] <= step]
    cut.soft = {key: weights for key, weights in writer.soft.items() if key[1][-1] <= step}
    cut.program = replace(writer.program, asked=[each for each in writer.program.asked if each[1][1][-1] == step])
    return cut


def _elements(writer):
    return [(variable, at) for variable in writer.variables for at in writer.in_causal_order(variable)]


def log_joint(writer, values, done=()):
    """With every node given."""
    with np.errstate(all="ignore"):
        return float(_weigh(writer, dict(values), {}, done))


def _weigh(writer, world, levels, done):
    """Fills in the `let`s, and the unknowns that have `levels` for their quantiles."""
    logs = 0.0
    for key in _elements(writer):
        variable, at = key
        if variable.value:
            world[key] = variable.value(world, at) * 1
        elif key in levels:
            world[key] = variable.law.family(*variable.law.meaning(world, at)).ppf(levels[key])
        elif variable.law and key in world and key not in done:
            given, family = variable.law.meaning(world, at), variable.law.family
            logs = logs + (family(*given).logpdf(world[key]) if family else np.log(pick(given, world[key])))
    for depth, factor in writer.factors:
        for at in writer.elements(depth):
            logs = logs + np.log(np.float64(factor(world, at)))
    # A case that an earlier node rules out may give a later one impossible arguments, and a far tail may have no mass.
    return np.where(np.isfinite(logs), logs, -np.inf)


def _levels(writer, shape):
    keys = [key for key in _elements(writer) if key[0].law and key[0].law.family]
    keys = [key for key in keys if key not in writer.seen and key not in writer.done]
    if not (writer.is_sampled and keys):
        return {}
    power = min(15, int(math.log2(300_000 / math.prod(shape))))
    points = stats.qmc.Sobol(len(keys), seed=0).random_base2(power) + 2.0**-31
    return {key: column.reshape(-1, *[1] * len(shape)) for key, column in zip(keys, points.T)}


def _enumerate(writer):
    shape, world = writer.shape(), writer.seen | writer.done
    logs, levels = np.zeros(shape), _levels(writer, shape)
    for key, cases in zip([*writer.parameters, *writer.finite_unknowns()], np.indices(shape, sparse=True)):
        world[key] = cases
        if rule := writer.parameters.get(key):
            world[key] = rule.points[cases]
            logs += np.log(rule.weights[cases])
    for column in list(levels.values())[:1]:
        logs = logs + np.full(column.shape, -np.log(column.size))
    logs = logs + _weigh(writer, world, levels, writer.done)
    for key, value in writer.seen.items():
        logs += np.log(np.float64(world[key] == value)) if key[0].value else 0
    for key, weights in writer.soft.items():
        logs += np.log(weights[world[key]])
    total = special.logsumexp(logs)
    weights, answers = np.exp(logs - total), []
    for _, key, domain in writer.program.asked:
        if domain:
            answers.append(np.array([(weights * (world[key] == each)).sum() for each in range(len(domain))]))
        else:
            value, variance = (world[key], 0) if key in world else _gap(world, *key)
            value = np.nan_to_num(np.arctan(value)) if writer.is_sampled else value
            mean = (weights * value).sum()
            sd = np.sqrt((weights * ((value - mean) ** 2 + variance)).sum())
            # A rare far mode makes an sd much harder to estimate.
            error = np.sqrt((weights * (value - mean) ** 4).sum()) / sd if sd > 0 else 0
            answers.append(np.array([mean, sd, max(2 * sd, error)]))
    truth = Truth(float(total), answers, 1e-4 if writer.parameters else 1e-7)
    if levels:
        truth.draws = 1 / (weights.reshape(len(weights), -1).sum(axis=1) ** 2).sum()
    names = [] if writer.parameters or levels else [variable.name for variable, _ in writer.finite_unknowns()]
    for kept in (names, names[:1]) if names else ():
        others = tuple(axis for axis, name in enumerate(names) if name not in kept)
        truth.summits[tuple(sorted(set(kept)))] = special.logsumexp(logs, axis=others).max()
    if finite := [each for each in writer.program.asked if each[2]]:
        (a, first, own), (b, last, other) = finite[0], finite[-1]
        chance = (weights * (np.equal(world[first], 0) ^ np.equal(world[last], len(other) - 1))).sum()
        truth.event = f"({a} == {own.literal(0)}) xor ({b} == {other.literal(len(other) - 1)})", chance
    return truth


def _gap(world, variable, at):
    return variable.law.family(*variable.law.meaning(world, at)).stats(moments="mv")


def _condition(writer):
    """Runs the program with no noise, and with each node's noise alone at 1, which gives the joint's square root."""
    noisy = [key for key in _elements(writer) if key[0].law and key not in writer.done]
    noises, world = dict(zip(noisy, np.eye(len(noisy) + 1)[1:])), writer.seen | writer.done
    for key in _elements(writer):
        if key in noises:
            mean, sd = key[0].law.meaning(world, key[1])
            world[key] = mean + sd * noises[key]
        elif key[0].value:
            world[key] = key[0].value(world, key[1]) + np.zeros(len(noisy) + 1)
    seen = [key for key in noisy if key in writer.seen]
    runs = np.reshape([world[key] for key in seen], (len(seen), len(noisy) + 1))
    root, surprise = runs[:, 1:] - runs[:, :1], np.array([writer.seen[key] for key in seen]) - runs[:, 0]
    gain = np.linalg.pinv(root)
    unexplained, answers = np.eye(len(noisy)) - gain @ root, []
    for _, key, _ in writer.program.asked:
        slopes = world[key][1:] - world[key][0]
        sd = np.linalg.norm(slopes @ unexplained)
        answers.append(np.array([world[key][0] + slopes @ gain @ surprise, sd, 2 * sd]))
    return Truth(float(stats.multivariate_normal(cov=root @ root.T).logpdf(surprise)) if seen else 0.0, answers)
