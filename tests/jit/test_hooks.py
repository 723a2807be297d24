"""The private parts of numba that we use. If one that we override went, nothing else would say."""

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, NullCache
from numba.extending import intrinsic

import linbayes as lb
from linbayes.jit import borrowing, caching, linking, pointers
from linbayes.jit.pointers import energy_at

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


def test_an_energy_can_be_called_by_its_address():
    (address,) = pointers.addresses([pointers.energy_pointer(lb.Ridge().energy)])
    call = numba.njit(lambda at, z: energy_at(at)(z, 2.0, z, z.copy()))
    assert call(address, np.ones(3)) == 6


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
