"""The Python code inside a formula, such as `np.log(x)`.

`Binder` parses it and finds the columns and functions that it names. `Expression` evaluates it on
a table, and checks it against an allow-list before it is saved or after it is loaded.
"""

import ast
import inspect
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.functions import Function
from linbayes.models.data.tables import Table, is_date, listed, renaming_hint
from linbayes.models.design.bases import Basis
from linbayes.models.design.factors import Categories, Numbers
from linbayes.models.design.operands import OLDER_CALLS, call_on_columns, typed
from linbayes.models.design.surveys import Levels, TrainingState
from linbayes.models.design.transforms import CODINGS, CONTRASTS, STATEFUL, stateless

_MODULES = ("np", "pd", "contr")
_VALUES = (*_MODULES, *CONTRASTS, "int", "float", "bool", "str")
_SAFE_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_SAFE_MEMBERS = {
    "np": {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"pi", "e", "inf", "where", "clip", "round", "sinc", "isin", "digitize", "interp", "select"}
    | {"array", "linspace", "arange", "column_stack", "float64"},
    "pd": {"cut"},
    "contr": set(CODINGS),
}
_SAFE_METHODS = {
    *("abs", "astype", "between", "clip", "isin", "map", "pow", "round", "where"),
    *("str", "contains", "endswith", "len", "lower", "startswith", "strip", "upper"),
    *("dt", "year", "quarter", "month", "day", "dayofyear", "dayofweek", "weekday", "hour"),
    *("day_of_year", "day_of_week", "day_name", "month_name", "minute", "cat", "codes"),
}
# Functions and methods that combine rows, unless they are given an axis.
_REDUCTIONS = {"mean", "median", "std", "var", "sum", "min", "max", "amin", "amax", "ptp", "cumsum"}
_ACROSS_ROWS = {
    *("quantile", "percentile", "rank", "qcut", "shift", "diff", "pct_change", "roll", "rolling"),
    *("expanding", "ewm", "groupby", "duplicated", "value_counts", "nunique", "cummax", "cummin"),
}
_FROM_R = {
    "factor": "For R's factor(x), write C(x).",
    "relevel": "For R's relevel(g, 'b'), write C(g, Treatment('b')).",
    "ns": "For R's ns(x, 4), write cr(x, df=4); or s(x), which finds its own size.",
    "te": "For a smooth surface, write s(x, z).",
}
_HELPERS = OLDER_CALLS | {
    # A basis tells inputs from options by their being Series, but `np.where` returns an array.
    "_series": lambda values: pd.Series(values) if isinstance(values, np.ndarray) else values,
}


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(arguments), [])


@lru_cache(maxsize=1024)
def _compiled(code: str) -> Any:
    return compile(code, "<formula>", "eval")


@dataclass(frozen=True, eq=False)
class Expression:
    """Python code in which `_0`, `_1`, … are the `inputs`, with any of the user's `functions`."""

    code: str
    inputs: tuple[str, ...]
    functions: dict[str, Function]

    @property
    def converts(self) -> bool:
        """Whether the code may clean or convert text, so that untidy text is not an error."""
        return bool(self.functions or re.search(r"\bC\(|\bpd\.|\.(str|astype|map)\b", self.code))

    @property
    def categorised(self) -> str | None:
        """The column x, if the code is C(x), with or without contrasts."""
        return self.inputs[0] if re.match(r"C\((_0|_typed\(_0, '[^']*'\))[,)]", self.code) else None

    def with_kinds(self, kinds: Mapping[str, str]) -> Expression:
        """Return the expression with each input's training kind stated: `_typed(_0, 'date')`."""
        stated = {f"_{i}": kinds[name] for i, name in enumerate(self.inputs) if name in kinds}

        class Annotator(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                kind = stated.get(node.id)
                return _call("_typed", node, ast.Constant(kind)) if kind else node

        return replace(self, code=ast.unparse(Annotator().visit(ast.parse(self.code, mode="eval"))))

    def _run(self, table: Table, training: TrainingState) -> Any:
        code = _compiled(self.code)
        levels = cache(partial(training, Levels.declared_in, table))
        names = {"__builtins__": {}, **stateless(), **_HELPERS, "_typed": partial(typed, levels)}
        names |= {
            name: partial(STATEFUL[name], training) for name in STATEFUL.keys() & code.co_names
        }
        names |= {name: partial(call_on_columns, f.call) for name, f in self.functions.items()}
        for i, name in enumerate(self.inputs):
            names[f"_{i}"] = pd.Series(table.column(name), name=name)
        try:
            return eval(code, names)
        except AttributeError as error:
            if "use .dt accessor" not in str(error):
                raise
            others = [name for name in self.inputs if not is_date(table.kinds.get(name))]
            raise ValueError(
                f"it takes .dt of {listed(others)}, which does not hold dates. Convert it by "
                "pd.to_datetime. A duration is already a number of days"
            ) from error

    def evaluate(self, table: Table, training: TrainingState) -> Numbers | Categories:
        result = self._run(table, training)
        if isinstance(result, Numbers | Categories):
            return result
        if np.ndim(result) not in (1, 2) or len(result) != len(table):
            raise ValueError("it must give a value for each row")
        if np.ndim(result) == 1:
            series = pd.Series(result).infer_objects()
            if series.dtype.kind not in "fiub":
                return Categories(series)
            return Numbers(series.to_numpy(float, na_value=np.nan)[:, None])
        numbers = range(np.shape(result)[1])
        fields = getattr(result, "columns", numbers)
        values = np.asarray(result, dtype=float)
        return Numbers(values, lambda name: ([f"{name}[{field}]" for field in fields], numbers))

    def vet(self) -> None:
        """Refuse code that does more than arithmetic on its inputs and known, harmless calls."""
        names = {*stateless(), *STATEFUL, *_HELPERS, "_typed"} - set(_MODULES)
        names |= {f"_{i}" for i in range(len(self.inputs))}
        nodes: list[ast.AST] = [ast.parse(self.code, mode="eval")]
        while nodes:
            match node := nodes.pop():
                case ast.Attribute(ast.Name(module), member) if module in _MODULES:
                    if member in _SAFE_MEMBERS[module]:
                        continue
                    safe = False
                case ast.Attribute(attr=method):
                    safe = method in _SAFE_METHODS
                case ast.Name(name):
                    safe = name in names
                case ast.keyword(keyword):
                    safe = keyword is not None and not keyword.startswith("_")
                case _:
                    safe = isinstance(node, _SAFE_SYNTAX)
            if not safe:
                shown = node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)
                raise ValueError(f"the formula uses {shown!r}, which is not a known, harmless call")
            nodes.extend(ast.iter_child_nodes(node))


class Binder(ast.NodeTransformer):
    """Replaces the columns in one factor's code by numbered names, and finds its functions."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        """`columns` gives the column that each spelling stands for."""
        self.columns = columns
        self.inputs: dict[str, str] = {}
        self.functions: dict[str, Function] = {}

    def bind(self, code: str) -> Expression:
        """Return the code as an expression of columns."""
        tree = self.visit(ast.parse(code, mode="eval"))
        return Expression(ast.unparse(tree), tuple(self.inputs), self.functions)

    def _input(self, spelling: str) -> ast.expr:
        name = find_column(spelling, self.columns)
        return ast.Name(self.inputs.setdefault(name, f"_{len(self.inputs)}"))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in _VALUES and node.id not in self.columns else self._input(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self.columns:
            return self._input(dotted)
        if isinstance(node.value, ast.Name) and node.value.id in _MODULES:
            return node
        node.value = self.visit(node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise ValueError("In a formula's Python, ^ is not a power. Write I(x**2).")
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.AST) -> ast.AST:
        raise ValueError(
            "A formula's Python works on whole columns, so it cannot use `and`, `or` or `if`. "
            "Write (a > 0) & (b > 0), (a > 0) | (b > 0) or np.where(a > 0, b, c)."
        )

    visit_IfExp = visit_BoolOp

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        raise ValueError(
            "A formula cannot hold a lambda or a comprehension. Define a function f of whole "
            "columns and write f(x), or compute the column first."
        )

    visit_ListComp = visit_GeneratorExp = visit_Lambda

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func, node.args:
            case ast.Name("Q"), [ast.Constant(str(name))]:
                return self._input(name)
            case ((ast.Name(name) | ast.Attribute(ast.Name("lb" | "linbayes"), name)), _):
                node.func = ast.Name(name)
                if (name not in STATEFUL and name not in stateless()) or is_shadowed(name):
                    if isinstance(found := _callers_function(name), Basis):
                        node.func = ast.parse(repr(found), mode="eval").body
                    else:
                        self.functions[name] = Function(found)
            case ast.Attribute(ast.Name("pd"), "get_dummies" as name), _:
                # Like a user's function, it must see every training level in any rows.
                node.func, self.functions[name] = ast.Name(name), Function(pd.get_dummies)
            case ast.Attribute(ast.Name(owner), name), _ if not (
                owner in self.columns or owner in _VALUES
            ):
                raise ValueError(
                    f"The formula calls {owner}.{name}, but the table has no column {owner!r}. "
                    f"If that is a module, only np and pd are known: import {name} from it, and "
                    f"write {name}(...)."
                )
            case _:
                name, node.func = "", self.visit(node.func)
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        node.args = [self.visit(argument) for argument in node.args]
        for i, argument in enumerate(node.args):
            if name in STATEFUL.keys() - self.functions and self._uses_columns(argument):
                node.args[i] = _call("_series", argument)
        if (method := _row_combining_call(node)) and self._uses_columns(node):
            raise dependence_on_rows(f"{method}(...)")
        return node

    def _uses_columns(self, node: ast.AST) -> bool:
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        return not set(self.inputs.values()).isdisjoint(names)


def _row_combining_call(node: ast.Call) -> str | None:
    """Return the name of a call that combines rows, such as x.mean(), and otherwise None."""
    if not isinstance(node.func, ast.Attribute) or any(k.arg == "axis" for k in node.keywords):
        return None
    name = node.func.attr.removeprefix("nan")
    function = isinstance(node.func.value, ast.Name) and node.func.value.id in _MODULES
    whole = name in _REDUCTIONS and len(node.args) == function
    return node.func.attr if whole or name in _ACROSS_ROWS else None


def dependence_on_rows(name: str) -> ValueError:
    """Return the error for a term that would mean something else for new rows."""
    return ValueError(
        f"The value of {name!r} in one row depends on the other rows, so it would change its "
        "meaning for new ones. Use center(x), scale(x) or a basis of linbayes, which keep their "
        "training state, or compute the column first."
    )


def spellings(names: tuple[str, ...]) -> dict[str, str]:
    """Map each way to write a column to its name: as it is, in NFKC form, or 3 for x3."""
    normal = {unicodedata.normalize("NFKC", name): name for name in names}
    numbered = {name[1:]: name for name in names if name[:1] == "x" and name[1:].isdigit()}
    return normal | numbered | {name: name for name in names}


def find_column(spelling: str, columns: Mapping[str, str]) -> str:
    """Return the column that a name in a formula stands for."""
    if spelling not in columns:
        remedy = renaming_hint(spelling, columns.values()) or (
            "Put a name with spaces or signs in `backticks`, make an index a column by "
            "reset_index(), and write the values of your own variables into the formula."
        )
        raise ValueError(
            f"The formula uses {spelling!r}, but the table has no such column. It has "
            f"{listed(dict.fromkeys(columns.values()), 20)}. {remedy}"
        )
    return columns[spelling]


def _callers_variable(name: str) -> Any:
    """Return a variable of the code that declares the model, or None."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("linbayes", "ast"):
        frame = frame.f_back
    return frame.f_locals.get(name, frame.f_globals.get(name)) if frame else None


def is_shadowed(name: str) -> bool:
    """Return whether the name is `s` or `offset`, and the user has a function or basis by it."""
    found = _callers_variable(name) if name in ("s", "offset") else None
    return callable(found) or isinstance(found, Basis)


def _callers_function(name: str) -> Any:
    found = _callers_variable(name)
    if not (callable(found) or isinstance(found, Basis)):
        remedy = _FROM_R.get(name) or (
            f"Use NumPy's as np.name, one of {', '.join(['I', 'C', 'offset', *STATEFUL])}, or "
            "compute the column first."
        )
        raise ValueError(f"The formula calls {name!r}, which is not a known function. {remedy}")
    return found
