"""Every verdict of a report in one table."""

from pathlib import Path

import pandas as pd

from nirvana.publish.results import CaseResult, claim_keys, read_results, verdicts_on

NUMBERS = ["published", "as_published", "held_out", "low", "high"]
COLUMNS = ["claim", "variant", "case", *NUMBERS, "line", "verdict", "reason"]


def table_of_verdicts(results: list[CaseResult]) -> pd.DataFrame:
    rows = [
        record | {"case": result.heading} for key in claim_keys(results) for result, record in verdicts_on(key, results)
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(NUMBERS, float))


def scorecard(reports: str | Path) -> pd.DataFrame:
    """The verdicts in a folder of reports, as in its scorecard.csv: a row for each claim, variant and case."""
    return table_of_verdicts(read_results(Path(reports).expanduser()))
