"""What a kernel's cache depends on is the same in every process."""

import subprocess
import sys

DESCRIBE = """
from linbayes.inference.sampling.kernels import moves
from linbayes.jit.caching import _Source

before = list(_Source({"linbayes"}).describe(moves.run._cache._sources))
import numba.types, pytensor.link.numba.dispatch
assert before == list(_Source({"linbayes"}).describe(moves.run._cache._sources))
"""


def test_using_pytensor_does_not_make_the_samplers_compile_again():
    subprocess.run([sys.executable, "-c", DESCRIBE], check=True)
