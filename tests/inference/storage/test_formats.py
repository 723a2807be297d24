"""Files that earlier releases wrote still load, and a document that breaks the schema does not."""

import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from linbayes.inference.storage import files, schema
from linbayes.models.design.bases import Basis
from linbayes.models.families.base import Density
from linbayes.models.families.hyperpriors import Hyperprior
from tests.catalogue import simulate
from tests.inference.storage.saved.make import CASES, DATA, FOLDER, SINCE_FORMAT_2, numbers

SAVED = [(1, name) for name in CASES] + [(2, name) for name in CASES | SINCE_FORMAT_2]


def document(path):
    return json.loads(files.read(path)[1]["json"].tobytes())


def records(stored):
    """Yield every record in a document."""
    if isinstance(stored, dict) and "type" in stored:
        yield stored
    if isinstance(stored, dict | list):
        for item in stored.values() if isinstance(stored, dict) else stored:
            yield from records(item)


@pytest.mark.parametrize(("version", "name"), SAVED)
def test_a_saved_file_still_loads_and_saves_again(version, name, tmp_path):
    options, _, rows = (CASES | SINCE_FORMAT_2)[name]
    expected = json.loads((FOLDER / f"v{version}.json").read_text())[name]
    path = FOLDER / f"v{version}-{name}.nc"
    assert files.read(path)[0] == version
    files.save(lb.load(path), tmp_path / "again.nc")
    for fit in lb.load(path), lb.load(tmp_path / "again.nc"):
        assert type(fit).__name__ == expected["type"]
        assert_allclose(numbers(fit), expected["numbers"], rtol=1e-9)
        for part in options.keys() & {"likelihood", "prior", "intercept"}:
            assert (
                getattr(fit.model if part == "prior" else fit.model.assumptions, part)
                == options[part]
            )
        data = fit.model.data
        assert (data.summary.weighted is data.summary.plain) == ("weights" not in options)
        assert data.rows.in_memory == rows
        if rows:
            assert data.index.equals(DATA.index)
            assert_array_equal(data.rows.batch.y, DATA["wild" if name == "outliers" else "y"])


def test_the_files_of_format_2_hold_every_type_of_record():
    found = {item["type"] for path in FOLDER.glob("v2-*.nc") for item in records(document(path))}
    kinds = [kind for name in lb.__all__ if isinstance(kind := getattr(lb, name), type)]
    public = {kind.__name__ for kind in kinds if issubclass(kind, Density | Hyperprior | Basis)}
    in_formulas = {"GaussianBasis", "SigmoidBasis", "TanhBasis", "Fourier"}
    assert not {*schema.RECORDS, *schema.RESULTS, *public} - in_formulas - found


def test_what_format_1_lacks_is_not_made_up():
    post = lb.load(FOLDER / "v1-posterior.nc")
    assert (post.intervals, post.model.aliased, post.residual_quantiles) == ("model", (), None)
    assert post.model.screening.outliers is None
    assert lb.load(FOLDER / "v1-gaussian.nc").model.assumptions.typical_weight is None


def test_format_2_keeps_outliers_aliases_and_clusters():
    post = lb.load(FOLDER / "v2-outliers.nc")
    assert (post.intervals, post.clusters, post.model.aliased) == ("robust", 12, ("I(2 * x)",))
    assert post.model.screening.outliers.count == 1
    assert post.model.assumptions.typical_weight == pytest.approx(DATA.z.median(), rel=1e-3)


def held(layout):
    if isinstance(layout, str):
        return [layout]
    parts = layout.values() if isinstance(layout, dict) else layout
    return [field for part in parts for field in held(part)]


@pytest.mark.parametrize("name", [*schema.RECORDS, *schema.RESULTS])
def test_every_field_has_one_key(name):
    kind, layout = schema.RECORDS.get(name) or (getattr(lb, name), schema.RESULTS[name])
    names = [item.name for item in fields(kind)] if is_dataclass(kind) else kind._fields
    unsaved = {"expression": ["functions"], "indexed": ["basis"]}.get(name, [])
    assert sorted([*held(layout), *unsaved]) == sorted(names)


@pytest.fixture(scope="module")
def mode(tmp_path_factory):
    model = lb.Regression(
        *simulate(20, 1), basis=lb.Polynomial(2), likelihood=lb.Huber(), prior=lb.Ridge(scale=2)
    )
    lb.find_map(model).save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return path


def rewritten(path, stored, target):
    """Copy a file's arrays to another, beside a new document."""
    version, variables = files.read(path)
    variables["json"] = np.frombuffer(json.dumps(stored).encode(), np.uint8)
    tree = xr.DataTree(xr.Dataset(attrs={"linbayes_format": version}))
    tree["linbayes"] = xr.Dataset({name: (f"{name}_", v) for name, v in variables.items()})
    tree.to_netcdf(target, engine="h5netcdf")
    return target


@pytest.mark.parametrize(
    ("kind", "key", "value", "message"),
    [
        (
            "assumptions",
            "likelihood",
            {"type": "Lasso"},
            "likelihood must be Likelihood, got Lasso",
        ),
        ("Huber", "delta", -1.0, "Huber's delta must be positive"),
        ("Ridge", "scale", "wide", "Ridge's scale"),
        ("block", "tau", -2.0, "block.tau must be a positive number or a hyperprior or None"),
        ("block", "scaling", 1.0, "scaling must be Array"),
        ("assumptions", "blocks", [{}], r"blocks must be tuple\[.*Block"),
        ("assumptions", "blocks", [{"type": "block"}], "missing.*'prior'"),
        ("Estimate", "scales", 1.0, "scales must have the keys sigma"),
        ("summary", "count", None, "summary.count must be int, got None"),
        ("summary", "colour", 1, "summary has the unknown key 'colour'"),
        ("reader", "inputs", [3], r"reader.inputs must be tuple\[str"),
        ("factor", "source", "x0", "factor.source must be Source"),
        ("factor", "source", {"type": "load"}, "unknown type of record, 'load'"),
        ("rows", "columns", 1, "rows.columns must be Matrix"),
        ("data", "rows", 1, "data.rows must be Rows"),
        ("array", "dtype", "O", "an array of the type object"),
        ("Estimate", "scales", {"sigma": -1.0, "tau": 2, "nu": None}, "sigma must be zero or more"),
    ],
)
def test_a_key_with_an_invalid_value_is_named(kind, key, value, message, mode, tmp_path):
    stored = document(mode)
    next(item for item in records(stored) if item["type"] == kind)[key] = value
    with pytest.raises(ValueError, match=f"was altered.*{message}"):
        lb.load(rewritten(mode, stored, tmp_path / "fit.nc"))


def test_a_model_alone_is_not_a_fit(mode, tmp_path):
    with pytest.raises(ValueError, match="holds no fit"):
        lb.load(rewritten(mode, document(mode)["model"], tmp_path / "fit.nc"))


@pytest.mark.parametrize(
    ("kind", "field", "value", "message"),
    [
        ("Expression", "code", "open('a')", "not a known, harmless call"),
        ("Assumptions", "tau", -2.0, "tau must be a positive number"),
        ("Reader", "inputs", ["set", []], "unknown entry"),
    ],
)
def test_format_1_is_checked_too(kind, field, value, message, tmp_path):
    stored = document(path := FOLDER / "v1-posterior.nc")
    next(entry for entry in stored["objects"] if entry[0] == kind)[1][field] = value
    with pytest.raises(ValueError, match=message):
        lb.load(rewritten(path, stored, tmp_path / "fit.nc"))
