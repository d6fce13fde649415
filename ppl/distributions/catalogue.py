"""Every distribution that a model can name."""

from ppl.distributions import continuous, discrete, multivariate

FAMILIES = {family.name: family for module in (continuous, discrete, multivariate) for family in module.FAMILIES}
NAMES = frozenset({*FAMILIES, "Truncated", "Censored", "Table"})
NOT_YET = frozenset({"Wishart", "LKJ"})
