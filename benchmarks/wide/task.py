"""One job, as ppl and each peer do it. A library is imported only where it is used, as in a user's script."""

import json
from pathlib import Path

import numpy as np


class Task:
    """A method `by_NAME(path)` sets up a peer for that model file, and gives a function from data to an array."""

    feature = unit = model = ""
    # A small and a large input.
    sizes = ()
    # The arguments of `ppl`, and a line for the REPL, where these have the feature.
    command = typed = None
    # What is typed first.
    setting = ()
    model_file, data_suffix = "model.pgm", ".csv"
    tolerance = 1e-6

    def text(self, size):
        return self.model

    def sampler(self, path, size):
        """A function from a seed to data."""
        return lambda seed: self.sample(size, np.random.default_rng(seed))

    def peers(self, size):
        return [name.removeprefix("by_") for name in dir(self) if name.startswith("by_")]

    def check(self, ours, theirs):
        np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), atol=self.tolerance, rtol=self.tolerance)

    def cost(self, seconds, answer):
        """What is compared in Python."""
        return seconds

    def write(self, data, path):
        if self.data_suffix == ".json":
            Path(path).write_text(json.dumps(data, default=np.ndarray.tolist))
        else:
            import pandas

            pandas.DataFrame(data).to_csv(path, index=False)

    def read(self, path):
        if self.data_suffix == ".json":
            return json.loads(Path(path).read_text())
        import pandas

        return pandas.read_csv(path)


def with_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax
