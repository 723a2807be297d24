"""The private parts of numba that we use. If one that we override went, nothing else would say."""

import numba
import pytest
from numba.core.caching import FunctionCache, NullCache
from numba.extending import intrinsic

from linbayes.jit import borrowing, caching, linking

OVERRIDES = [
    (linking._Library, "_optimize_final_module"),
    (linking._CalleeLibrary, "_optimize_final_module"),
    (linking._CalleeLibrary, "_finalize_final_module"),
    (linking.SelfContained, "define_pipelines"),
    (caching.SourceCache, "load_overload"),
    (caching.SourceCache, "_index_key"),
    (borrowing._Fields, "generic_resolve"),
]


def double(x):
    return 2 * x


@pytest.mark.parametrize(("ours", "name"), OVERRIDES)
def test_numba_has_each_method_that_we_override(ours, name):
    assert name in vars(ours)
    assert hasattr(ours.__base__, name)


def test_numba_has_each_attribute_that_we_set_or_read():
    kernel = numba.njit(double)
    assert isinstance(kernel._cache, NullCache)
    kernel(1.0)
    library = kernel.overloads[numba.float64,].library
    for name in "_final_module", "_finalized", "_get_module_for_linking", "enable_object_caching":
        assert hasattr(library, name), name
    cache = FunctionCache(double)
    assert cache._py_func is double
    assert cache._cache_file._version == numba.__version__
    assert intrinsic(double)._defn is double
