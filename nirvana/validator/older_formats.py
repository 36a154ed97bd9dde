"""What format 2 stored, in today's form. Format 1 held only rows, from which `saving` fits a validator anew."""

from typing import Any

import numpy as np
import pandas as pd

from nirvana.validator.ledger import readings_of


def _usual_row(layout: dict[str, Any]) -> pd.DataFrame:
    columns = {}
    for index, (values, declared) in enumerate(zip(layout["categories"], layout["declared"], strict=True)):
        cell = layout["fill"][index] if values is None else values[0]
        columns[str(index)] = pd.Series([cell], dtype=pd.CategoricalDtype(declared) if declared else None)
    return pd.DataFrame(columns)


def fields_of_format_2(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of one stored class, by its name."""
    if name == "Layout":
        added = {"usual": _usual_row(fields), "new_share": np.zeros(len(fields["fill"]))}
        return {key: value for key, value in fields.items() if key != "declared"} | added
    if name == "TrainingRows":
        return fields | {"times": None, "groups": np.zeros(0, np.uint64)}
    if name == "Probe":
        rows = fields["rows"] if fields["columns"] is None else pd.DataFrame(fields["rows"], columns=fields["columns"])
        return {"rows": rows, "form": "array", "answers": fields["answers"]}
    return fields


def hashes_of_format_2(X: np.ndarray, truth: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """How format 2 knew a file's labelled rows: with their time, or without one by all the rows up to each."""
    hashes = readings_of(X) + pd.util.hash_array(truth.astype(float))
    return np.cumsum(hashes) if times is None else hashes + np.uint64(3) * pd.util.hash_array(times.astype(float))
