import json
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from linbayes.inference.storage import files
from linbayes.models.design.expressions import Expression
from tests.catalogue import LIKELIHOODS, PRIORS
from tests.models.samples import table

DATA, NEW = table().rename(columns={"z": "größe/m"}), table(5, 1).rename(columns={"z": "größe/m"})
FORMULA = "y ~ C(g, Sum) * scale(x) + Spline(`größe/m`, 5) + h + poly(k, 2) + np.log(w)"


def sample(model):
    return lb.sample(model, seed=0, progressbar=False)


every_result = pytest.mark.parametrize("fit", [sample, lb.find_map, lb.gaussian_posterior])


def declare(formula=FORMULA, data=DATA, **options):
    return lb.Regression.from_formula(formula, data, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def reloaded(result, path, **options):
    result.save(path, **options)
    return lb.load(path)


def assert_same_fit(found, expected, new=NEW):
    assert type(found) is type(expected)
    assert repr(found.model) == repr(expected.model)
    assert repr(found) == repr(expected)
    assert found.predict(new).equals(expected.predict(new))
    for item in fields(expected)[1:]:
        values = [getattr(result, item.name) for result in (found, expected)]
        np.testing.assert_equal(*(v.to_dict() if isinstance(v, pd.Series) else v for v in values))


@every_result
@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_fit_comes_back_exactly(fit, rows, weights, path):
    result = fit(declare(weights=weights, prior=lb.Ridge()))
    loaded = reloaded(result, path, rows=rows)
    assert_same_fit(loaded, result)
    with pytest.raises(ValueError, match="'h' has the level 'green'"):
        loaded.predict(NEW.assign(h="green"))
    summary = loaded.model.data.summary
    assert (summary.weighted is summary.plain) == (weights is None)
    assert_same_fit(reloaded(loaded, path), result)
    assert_same_fit(pickle.loads(pickle.dumps(result)), result)
    if rows:
        pd.testing.assert_frame_equal(loaded.model.data.inputs, result.model.data.inputs)
        assert not loaded.model.data.rows.batch.y.flags.writeable
    else:
        with pytest.raises(ValueError, match="saved without them"):
            loaded.model.to_pymc()


@pytest.mark.parametrize(
    "options",
    [
        *({"likelihood": likelihood} for likelihood in LIKELIHOODS),
        *({"prior": prior} for prior in PRIORS),
        {"prior": lb.Ridge(scale=[1, 2], mean={"x": 1}), "intercept": lb.Normal(0, 5)},
        {"likelihood": lb.StudentT(lb.Gamma(2, 1), scale=lb.HalfCauchy(1)), "intercept": False},
        *({"basis": b} for b in (lb.Polynomial(3), lb.GaussianBasis([[0, 1], [1, 2]]))),
        *({"basis": b} for b in (lb.TanhBasis(3), lb.Fourier(1, 7), lb.SigmoidBasis([1], 2))),
    ],
    ids=str,
)
def test_every_declaration_comes_back(options, path):
    model = lb.Regression(DATA[["x", "w"]], DATA.y, **options)
    rng = np.random.default_rng(0)
    scales = {name: rng.uniform(2, 3, (2, 20)) for name in model.assumptions.free}
    post = lb.Posterior.from_theta(model, rng.normal(size=(2, 20, model.problem.size)), scales, "")
    loaded = reloaded(post, path)
    assert_same_fit(loaded, post)
    assert loaded.model.assumptions.free == model.assumptions.free
    assert_array_equal(loaded.model.problem.reduced[0], model.problem.reduced[0])


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize(
    "fit", [lb.principal_components, lambda model: lb.regularization_path(model, [1, 0.1], cv=3)]
)
def test_components_and_paths_come_back(fit, rows, path):
    result = fit(declare("y ~ g + x + w", prior=lb.Ridge()))
    files.save(result, path, rows)
    loaded = lb.load(path)
    assert type(loaded) is type(result)
    assert repr(loaded) == repr(result)
    for item in fields(result)[1:]:
        assert_array_equal(getattr(loaded, item.name), getattr(result, item.name))


def test_a_column_named_type_is_not_taken_for_a_record(path):
    data = DATA.rename(columns={"g": "type"})
    result = lb.find_map(declare("y ~ type + x", data))
    assert_same_fit(reloaded(result, path), result, data)


def test_inputs_that_are_the_columns_are_stored_once(path):
    data = reloaded(lb.find_map(lb.Regression(DATA[["x", "w"]], DATA.y)), path).model.data
    assert data.table.values is data.rows.batch.phi


def test_a_new_process_predicts_without_the_table(tmp_path):
    expected = []
    for i, fit in enumerate([sample, lb.find_map, lb.gaussian_posterior]):
        (result := fit(declare())).save(tmp_path / f"{i}.nc", rows=False)
        expected.append(np.asarray(result.predict(NEW)).tolist())
    script = (
        "import json, numpy as np, linbayes as lb;"
        f"new = {NEW.to_dict('list')!a};"
        "fits = [lb.load(f'{i}.nc') for i in range(3)];"
        "print(json.dumps([np.asarray(fit.predict(new)).tolist() for fit in fits]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(output) == expected


def test_a_saved_posterior_is_an_arviz_file(path):
    post = replace(sample(declare()), stats={"diverging": np.arange(4000).reshape(4, -1) % 7 == 0})
    post.save(path)
    with xr.open_datatree(path) as tree:
        xr.testing.assert_identical(tree["sample_stats"], post.to_arviz()["sample_stats"])
        assert tree["sample_stats"]["diverging"].dtype == bool
        xr.testing.assert_equal(tree["posterior"].dataset, post.to_arviz()["posterior"].dataset)
        assert_array_equal(tree["observed_data"]["y"], DATA.y)


@every_result
def test_rows_false_leaves_every_row_out(fit, path):
    result = fit(lb.Regression(DATA[["x", "w"]] + 1e3, DATA.y))
    result.save(path)
    assert DATA.y[0].tobytes() in path.read_bytes()
    result.save(path, rows=False)
    content = path.read_bytes()
    assert not any(value.tobytes() in content for value in np.r_[DATA.y, DATA.x + 1e3])


def test_a_fit_on_chunks_saves_and_updates(path):
    model = lb.Regression.from_chunks(lambda: [DATA[:50], DATA[50:]], formula="y ~ g + scale(x)")
    result = lb.gaussian_posterior(model)
    loaded = reloaded(result, path)
    assert_same_fit(loaded, result)
    assert_allclose(loaded.update(NEW).mean, result.update(NEW).mean)


N = len(DATA)
DAYS = pd.date_range("2020-03-01", periods=N, name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(N, 0, -1, name="n"),
        pd.Index(np.zeros(N, np.uint8)),
        pd.Index([f"行/{i}" for i in range(N)]),
        pd.Index([1, "a", 2.5, None, (1, 2), True] * (N // 6), dtype=object),
        pd.Index([1, None] * (N // 2), dtype="Int64"),
        pd.CategoricalIndex(DATA.g, ordered=True),
        pd.MultiIndex.from_arrays([DATA.g, DAYS]),
        pd.interval_range(0, N),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period(),
        DAYS - DAYS[0],
    ],
    ids=lambda index: str(index.dtype),
)
def test_an_index_comes_back(index, path):
    loaded = reloaded(sample(declare("y ~ x", DATA.set_axis(index))), path).model.data.index
    assert loaded.astype(index.dtype).equals(index)
    assert loaded.names == index.names


def test_labels_of_other_types_become_text(path):
    data = DATA.set_axis([Path(str(i)) for i in range(N)])
    loaded = reloaded(lb.find_map(declare("y ~ x", data)), path)
    assert list(loaded.model.data.index) == [str(i) for i in range(N)]


def own(values):
    return values**2


def _plain(values):
    """A function that has the name of one that linbayes writes into formulas."""
    return values**2


@dataclass(frozen=True)
class Shifted(lb.Fourier):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: declare("y ~ own(x)"), "'own'"),
        (lambda: declare("y ~ _plain(x)"), "'_plain'"),
        (lambda: declare("y ~ {np.nan_to_num(x)}"), "'nan_to_num'"),
        (lambda: declare("y ~ C(g, np.eye(3)[:, 1:])"), "np.eye"),
        (lambda: declare("y.agg(np.exp) ~ x"), "'agg'"),
        (lambda: lb.Regression(DATA.x, DATA.y, basis=own), "Python function"),
        (lambda: lb.Regression(DATA.x, DATA.y, basis=Shifted(1, 9)), "Shifted"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(model, message, path):
    result = lb.find_map(model())
    path.write_text("old")
    with pytest.raises(ValueError, match=f"cannot be saved.*{message}"):
        result.save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    "code",
    [
        "open('a')",
        "np.load('a')",
        "np.lib.npyio",
        "I(np).load",
        "pd.read_pickle('a')",
        "_0.to_csv('a')",
        "_0.__class__",
        "C(_0, contr.__dict__)",
        "C(_0, levels=[i for i in _0])",
        "(lambda: 1)()",
        "f'{_0}'",
        "bs(_0, _state=1)",
        "_1",
    ],
)
def test_only_known_code_passes(code):
    with pytest.raises(ValueError, match="not a known, harmless call"):
        Expression(code, ("x",), {}).vet()


def rewrite(path, old, new):
    """Change the text of the file's specification, keeping its length."""
    with h5py.File(path, "r+") as file:
        text = file["linbayes/json"][...].tobytes()
        assert old in text
        file["linbayes/json"][...] = np.frombuffer(text.replace(old, new), np.uint8)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"np.log(_0)", b"open('a') "), (b'"Ridge"', b'"plots"'), (b'"scaling"', b'"__doc__"')],
)
def test_an_altered_file_is_refused(old, new, path):
    lb.find_map(declare(prior=lb.Ridge(scale=1))).save(path)
    rewrite(path, old, new)
    with pytest.raises(ValueError, match="was altered"):
        lb.load(path)


def test_a_name_in_backticks_is_never_code(path):
    name = "open('a', 'w') + _0"
    data = DATA.rename(columns={"x": name})
    result = lb.find_map(declare(f"y ~ np.abs(`{name}`)", data))
    assert_same_fit(reloaded(result, path), result, data)


def test_faulty_files_are_named(path):
    with pytest.raises(FileNotFoundError):
        lb.load(path)
    lb.find_map(declare()).save(path)
    whole = path.read_bytes()
    damaged = whole.replace(DATA.y[5].tobytes(), bytes(8))
    for content in (b"", b"x,y\n", whole[: len(whole) // 2], whole[:-1], damaged):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not a file that linbayes"):
            lb.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["linbayes_format"] = files.FORMAT + 1
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        lb.load(path)
    xr.Dataset({"a": ("b", [1])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit that linbayes saved"):
        lb.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    result = lb.find_map(declare())
    result.save(path)

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        replace(result, sigma=-1.0).save(path)
    assert lb.load(path).sigma == result.sigma
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        result.save(path.parent / "nowhere" / "fit.nc")
