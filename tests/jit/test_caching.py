"""What a kernel's cache depends on is the same in every process."""

import subprocess
import sys

DESCRIBE = """
from linbayes.inference.sampling.kernels import moves
from linbayes.jit.caching import _Source

print(ascii(list(_Source({"linbayes"}).describe(moves.run._cache._sources))))
"""


def test_importing_numba_as_pytensor_does_keeps_the_compiled_code():
    plain, after = (
        subprocess.check_output([sys.executable, "-c", first + DESCRIBE])
        for first in ("", "import numba.types")
    )
    assert hash(plain) == hash(after)  # the texts are too long to show
