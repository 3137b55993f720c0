"""Uses regions and names in each way."""

import contextlib
import mmap
import sys
import unittest

import hmtt

assert "pyarrow" not in sys.modules
import numpy as np


@hmtt.region("twice")
def double(number):
    return 2 * number


with hmtt.region("outer é"):
    print(double(number=3), double.__name__)
with contextlib.suppress(KeyError), hmtt.region("fails"):
    raise KeyError

matrix = np.zeros((10, 10))
hmtt.name(bytes(3000), "bytes")
hmtt.name(matrix.T, "matrix")
hmtt.name(matrix[::-1, 3], "reversed column")
hmtt.name(np.zeros(10, "datetime64[s]"), "dates")
hmtt.name(np.zeros(0), "empty")
with mmap.mmap(-1, 4096) as mapped:
    hmtt.name(mapped, "\udcff")

refuses = unittest.TestCase().assertRaises
refuses(TypeError, hmtt.name, [1, 2], "no buffer")
refuses(TypeError, hmtt.region, double)
refuses(TypeError, hmtt.region("generator"), lambda: (yield))
