"""The vector operations of kernels, against NumPy."""

from __future__ import annotations

import numpy as np

from ppl.native import simd
from ppl.native.kernel import Kernel
from ppl.native.pointers import Bytes, Doubles, Floats, helper


@helper
def _twice(vector):
    return vector + vector


def _everything(x: Doubles, small: Floats, codes: Bytes, out: Doubles) -> float:
    like, narrow = simd.zeros(x, 8), simd.zeros(small, 16)
    a, b = simd.load(x, 0, like), simd.load(x, 8, like)
    simd.prefetch(x, 8)
    a += 1
    simd.store(out, 0, (_twice(a) - b) * 3.0 / (2 - simd.positions(like) * simd.splat(4, like)))
    simd.store(out, 8, simd.if_less(a, b, simd.larger(a, 1.5), simd.smaller(b, a)))
    simd.store(out, 16, simd.exp(a) + simd.log(b * b))
    simd.store_first(out, 24, 5, simd.load_first(x, 0, 3, b))
    sums = simd.running_sums(simd.load(small, 0, narrow) + simd.load(codes, 0, narrow))
    simd.store(out, 32, sums)
    out[48], out[49], out[50] = simd.total(a), simd.greatest(b), simd.lane(b, codes[3])
    out[51], out[52] = simd.first_above(sums, simd.lane(sums, 6)), simd.first_at_least(sums, simd.lane(sums, 6))
    return simd.first_above(b, 1e9)


def test_operations_match_numpy():
    x, out = np.random.default_rng(0).normal(size=16), simd.aligned_zeros(53)
    assert Kernel(_everything)(x, np.full(16, 0.5, dtype=np.float32), np.arange(16, dtype=np.uint8), out) == 8
    a, b = x[:8] + 1, x[8:]
    expected = [
        (2 * a - b) * 3 / (2 - 4 * np.arange(8)),
        np.where(a < b, np.maximum(a, 1.5), np.minimum(a, b)),
        np.exp(a) + np.log(b * b),
        [*x[:3], *b[3:5], 0, 0, 0],
        np.cumsum(np.arange(16) + 0.5),
        [a.sum(), b.max(), b[3], 7, 6],
    ]
    assert out.ctypes.data % 64 == 0
    np.testing.assert_allclose(out, np.concatenate(expected), rtol=1e-13)
