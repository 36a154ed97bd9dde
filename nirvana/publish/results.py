"""Finished results, read from a folder of reports, and how they compare with the committed ones."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from nirvana import PACKAGE
from nirvana.publish import ownership
from nirvana.publish.ownership import CELLS, COMMITTED, RUN, files_of, read_json, read_ours
from nirvana.publish.tables import Grid
from nirvana.study.claims import CLAIMS
from nirvana_core.errors import InputError
from nirvana_core.storage import Destination, checksum, finish_writing

Record = dict[str, Any]  # a verdict with its numbers and wording, as `claims.judge` gives it
KINDS = ("panel", "paper's data", "own data", "stand-in", "other data", "simulated")  # in the order of the pages
NUMBERS = ["published", "as_published", "held_out", "low", "high"]
COLUMNS = ["claim", "variant", "case", *NUMBERS, "line", "verdict", "reason"]


class CaseResult:
    """`run` is the content of run.json. `committed` is the committed result of the same case, without its files."""

    def __init__(self, folder: Path, run: dict[str, Any], committed: CaseResult | None = None) -> None:
        self.folder, self.run, self.committed = folder, run, committed
        self.name, self.heading, self.kind = folder.name, run["heading"], run["kind"]
        self.settings: dict[str, Any] = run["run"]
        self.claims: list[Record] = run["claims"]
        self.items: list[dict[str, Any]] = run.get("items", [])
        self.is_smoke = self.settings["profile"]["name"] == "smoke"
        # A committed result brings its checksum along, since a rerun may have replaced the file.
        self.checksum: str | None = run.get("checksum") or checksum(folder / RUN)
        self.is_committed = committed is not None and committed.checksum == self.checksum

    def verdict_on(self, claim: str, variant: str) -> Record | None:
        return next((each for each in self.claims if (each["claim"], each["variant"]) == (claim, variant)), None)

    def limits(self, claim: str | None) -> list[str]:
        """What limits the trust in the answer to one claim, or with None in all answers of this case."""
        given = self.run.get("limits", [])
        return [each["text"] for each in given if (claim in each["claims"] if claim else not each["claims"])]

    def public_files(self) -> list[str]:
        return [RUN, *(name for item in self.items if not item["private"] for name in files_of(item))]

    @cached_property
    def _texts(self) -> dict[str, Any]:
        return read_json(self.folder / CELLS)

    def cells(self, notebook: str) -> list[dict[str, Any]]:
        return self._texts["cells"][notebook]

    def grid(self, stem: str) -> Grid:
        return Grid(**self._texts["tables"][stem])


def read_results(out: Path) -> list[CaseResult]:
    """Every case in a folder of reports. A folder without committed results is compared with the project's own."""
    finish_writing(out)
    committed = read_ours(out / COMMITTED) or read_ours(PACKAGE.parent / "reports" / COMMITTED)
    results = []
    for file in sorted(out.glob(f"[!.]*/{RUN}")):
        if run := read_ours(file):
            earlier = committed.get("cases", {}).get(file.parent.name)
            results.append(CaseResult(file.parent, run, earlier and CaseResult(file.parent, earlier)))
    return sorted(results, key=lambda result: (result.run["lidar"], KINDS.index(result.kind)))


def claim_keys(results: list[CaseResult]) -> list[str]:
    """The claims that have a verdict: the papers' in their order, then those of added notebooks."""
    found = {record["claim"] for result in results for record in result.claims}
    return [key for key in CLAIMS if key in found] + sorted(found - set(CLAIMS))


def verdicts_on(claim: str, results: list[CaseResult]) -> list[tuple[CaseResult, Record]]:
    return [(result, record) for result in results for record in result.claims if record["claim"] == claim]


def accept(out: Path) -> None:
    """Record the results in `out` as the committed ones."""
    results = read_results(out)
    if not results:
        raise InputError(f"{out} holds no finished report. Run `make reproduce` first.")
    if smoke := [result.name for result in results if result.is_smoke]:
        raise InputError(f"A smoke run is no result. Run these at the default profile first: {', '.join(smoke)}.")
    cases = {}
    for result in results:
        cases[result.name] = {key: result.run[key] for key in ("heading", "kind", "lidar", "finished", "claims")}
        settings = {key: value for key, value in result.settings.items() if key not in ("versions", "sha256")}
        cases[result.name] |= {"run": settings, "checksum": result.checksum}
    with Destination(out, "committed", [COMMITTED] if read_ours(out / COMMITTED) else []).writing() as draft:
        ownership.write_ours(draft / COMMITTED, {"cases": cases})


def table_of_verdicts(results: list[CaseResult]) -> pd.DataFrame:
    rows = [
        record | {"case": result.heading} for key in claim_keys(results) for result, record in verdicts_on(key, results)
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(NUMBERS, float))


def scorecard(reports: str | Path) -> pd.DataFrame:
    """The verdicts in a folder of reports, as in its scorecard.csv: a row for each claim, variant and case."""
    return table_of_verdicts(read_results(Path(reports).expanduser()))
