import pytest

import ppl


@pytest.mark.parametrize("more", ["", "node y ~ match a { true -> Normal(0, 1); false -> Normal(1, 1) }"])
def test_a_fit_of_written_numbers_reopens(tmp_path, more):
    model = ppl.parse(f"node a ~ Bernoulli(0.5)\n{more}")
    fit = model.fit(model.simulate(n=30, seed=0))
    fit.save(path := tmp_path / "fit.ppl")
    assert repr(ppl.reopen(path)) == repr(fit)
    assert ppl.reopen(path).model.to_pgm() == fit.model.to_pgm()
