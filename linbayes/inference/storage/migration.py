"""Upgrade the JSON part of a saved file from format 1 to format 2. The arrays need no change.

Format 1 is a list of objects that refer to earlier ones by position, each under the names that its
class and fields had at the time. The formats fix every name here: leave them as they are when
renaming a class or a field.
"""

from typing import Any

# Format 1's classes as record types. Results, likelihoods, priors and bases keep their names.
_TYPES = {"Regression": "model", "Dataset": "data", "Expanded": "expansion"} | {
    name: name.lower()
    for name in (
        *("Assumptions", "Table", "Summary", "Moments", "Design", "Reader"),
        *("Factor", "Column", "Expression", "Extent"),
    )
}
# The fields that have another key, in whichever class they occur.
_KEYS = {"table": "inputs", "plain": "unweighted", "working": "coefficients"}


def from_format_1(document: dict[str, Any]) -> Any:
    """Return the format 2 document of the same fit."""
    objects: list[Any] = []

    def convert(value: Any) -> Any:
        match value:
            case ["object", position]:
                return objects[position]
            case ["tuple" | "list", items]:
                return [*map(convert, items)]
            case ["dict", pairs]:
                items = [[*map(convert, pair)] for pair in pairs]
                named = all(isinstance(key, str) and key != "type" for key, _ in items)
                return dict(items) if named else {"type": "mapping", "items": items}
            case ["array", _, start, shape, dtype, order]:
                form = {"start": start, "shape": shape, "dtype": dtype, "order": order}
                return {"type": "array", **form}
            case ["block", items]:
                columns, y, weights = map(convert, items)
                return {"type": "rows", "columns": columns, "y": y, "weights": weights}
            case ["series", *parts]:
                values, index, name = map(convert, parts)
                return {"type": "series", "values": values, "index": index, "name": name}
            case ["index", names, kind, *parts]:
                parts = [*map(convert, parts)]
                return {"type": "index", "kind": kind, "parts": parts, "names": convert(names)}
            case [str(name), dict(fields)]:
                return _record(name, {field: convert(item) for field, item in fields.items()})
            case list() | dict():
                raise ValueError(f"it holds the unknown entry {value!r:.60}")
        return value

    for entry in document["objects"]:
        objects.append(convert(entry))
    return convert(document["result"])


def _record(name: str, fields: dict[str, Any]) -> Any:
    def take(*keys: str) -> dict[str, Any]:
        return {key: fields.pop(key) for key in keys if key in fields}

    match name:
        case "MemoryRows" | "AbsentRows":
            return fields.get("block")
        case "Assumptions":
            block = take("standardized", "scaling", "tau") | {"prior": fields["prior"]}
            block |= {"columns": [*range(fields["center"]["shape"][0])]}
            block |= {"type": "block", "penalised": fields["prior"]["type"] != "Flat"}
            fields.update(standardize=block["standardized"], blocks=[block])
        case "Estimate" | "GaussianPosterior" | "RegularizationPath":
            fields["scales"] = take("sigma", "tau", "nu")
        case "Summary" if fields["weighted"] is fields["plain"]:
            fields["weighted"] = None
        case "Expression":
            take("functions")  # always empty, as functions could not be saved
    keys = {_KEYS.get(field, field): item for field, item in fields.items()}
    return {"type": _TYPES.get(name, name), **keys}
