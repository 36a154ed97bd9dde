"""From the stored fields of earlier formats to today's."""

from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.validator.about import About
from nirvana_core.validator.calibration import error_ranges
from nirvana_core.validator.history import ANY_MACHINE
from nirvana_core.validator.ledger import Ledger, readings_of


def _usual_row(layout: dict[str, Any]) -> pd.DataFrame:
    columns = {}
    for index, (values, declared) in enumerate(zip(layout["categories"], layout["declared"], strict=True)):
        cell = layout["fill"][index] if values is None else values[0]
        columns[str(index)] = pd.Series([cell], dtype=pd.CategoricalDtype(declared) if declared else None)
    return pd.DataFrame(columns)


def _from_format_2(name: str, fields: dict[str, Any]) -> dict[str, Any]:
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


def _from_format_3(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format 3 knew one machine, and neither the times of its labelled rows nor which update brought them."""
    if name == "TrainingRows":
        machines = np.full(len(fields["truth"]), ANY_MACHINE)
        return fields | {"sensors": {ANY_MACHINE: fields["sensors"]}, "machines": machines}
    if name == "Log":
        return fields | {key: {ANY_MACHINE: fields[key]} for key in ("sensors", "averages")} | {"with_slow": False}
    if name == "Averages":
        return fields | {"slow": np.zeros_like(fields["longer"])}
    if name == "Reference":
        return fields | {"machines": np.full(len(fields["rows"]), ANY_MACHINE)}
    if name == "Record":
        rows = len(fields["truth"])
        added = {"machine": np.full(rows, ANY_MACHINE), "time": np.full(rows, np.nan), "update": np.zeros(rows, int)}
        return fields | added
    if name == "Calibration":
        table = fields["signal_table"]
        accuracies = pd.Series(table["own accuracy"], table["signal"]).dropna().to_dict()
        ranges = error_ranges(fields["recent"].examples, fields["scorer"], fields["log"] is not None)
        fields = fields | {"accuracies": accuracies, "ranges": ranges}
    dropped = {"Calibration": ("signal_table", "rivals"), "Forest": ("depth",)}.get(name, ())
    return {key: value for key, value in fields.items() if key not in dropped}


def todays_fields(stored_format: int, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of one stored class, by its name."""
    if stored_format <= 2:
        fields = _from_format_2(name, fields)
    return _from_format_3(name, fields) if stored_format <= 3 else fields


def todays_state(stored_format: int, state: dict[str, Any], tells_the_time: bool) -> dict[str, Any]:
    """The validator's own attributes."""
    if stored_format <= 2:
        state = state | {"ledger_": Ledger(tells_the_time, format_2_hashes=state["learnt_rows_"])}
    return state | {"about_": About(caveat=state.get("caveat_", ""))} if stored_format <= 3 else state
