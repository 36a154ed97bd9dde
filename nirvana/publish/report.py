"""What a notebook shows is also what it saves: figures, tables, sentences and claims."""

import base64
import hashlib
import html
import io
import json
import math
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, display

from nirvana.cache import versions
from nirvana.data.splits import HELD_OUT, PUBLISHED
from nirvana.publish.text import as_text, span, to_csv, to_latex
from nirvana.storage import RECORD
from nirvana.study import claims
from nirvana.study.study import Study


def _readable(table: pd.DataFrame, across: str | None) -> pd.DataFrame:
    """Means with their intervals in one cell, and one column for each value of `across`."""
    if "mean" not in table:
        return table
    table = table.assign(mean=list(map(span, table["mean"], table.low, table.high))).drop(columns=["low", "high"])
    if across is None:
        return table.rename(columns={"mean": "mean (95% interval)"})
    keys = [name for name in table if name not in (across, "mean", "published")]
    wide = table.pivot_table(index=keys, columns=across, values="mean", aggfunc="first", sort=False)
    if "published" in table:
        wide.insert(0, "the paper prints", table.groupby(keys).published.first())
    return wide.reset_index().rename_axis(columns=None)


class Report:
    """Shows each item in the notebook. Given a folder, it saves them there too, and keeps a record for the summary."""

    def __init__(self, study: Study, out: str | None = None) -> None:
        self.case, self.out = study.case, Path(out) if out else None
        checksums = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in self.case.paths if path.is_file()
        }
        checksums["inputs and labels"] = hashlib.sha256(study.data.X.tobytes() + study.data.y.tobytes()).hexdigest()
        run = {
            "profile": vars(study.sizes),
            "seed": study.seed,
            "rows": len(study.data.y),
            "sha256": checksums,
            "versions": versions(),
        }
        self.record: dict[str, Any] = {"run": run, "items": [], "claims": [], "findings": []}

    def _note(self, kind: str, entry: Any) -> None:
        self.record[kind].append(entry)
        self._save(RECORD, json.dumps(self.record).encode())

    def _save(self, name: str, content: bytes) -> None:
        if self.out:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (self.out / name).write_bytes(content)

    def _item(self, kind: str, name: str, caption: str, private: bool, body: str, files: dict[str, bytes]) -> None:
        private = private and (bool(self.case.data) or not self.case.simulated)  # our own simulation may be shown
        stem = f"{'private' if private else kind}/{name}"
        for suffix, content in files.items():
            self._save(f"{stem}.{suffix}", content)
        self._note(
            "items",
            {"kind": kind, "name": name, "stem": stem, "caption": caption, "private": private, "formats": list(files)},
        )
        shown = f'<figure><figcaption>{html.escape(caption)}</figcaption><div class="scroll">{body}</div></figure>'
        display(HTML(shown), metadata={"nirvana": {"stem": stem, "private": private, "formats": list(files)}})

    def figure(self, name: str, drawn: Any, caption: str, private: bool = False) -> None:
        """`drawn` is a figure or a seaborn grid. `private` marks whatever shows raw rows, frames or points."""
        figure = drawn.figure
        figure.set_dpi(110)  # text is measured at the resolution that it is drawn at, or a long heading is cut off
        box = figure.get_tightbbox().transformed(figure.dpi_scale_trans).transformed(figure.transFigure.inverted())
        figure.text(box.x0, box.y1 + 0.01, self.case.heading, va="bottom", weight="bold", color="0.3")
        frame, files = figure.get_tightbbox().padded(0.1), {}
        for suffix, settings in (
            ("png", {"dpi": figure.dpi}),
            ("pdf", {"dpi": 200, "metadata": {"CreationDate": None}}),
        ):
            figure.savefig(buffer := io.BytesIO(), format=suffix, bbox_inches=frame, **settings)
            files[suffix] = buffer.getvalue()
        plt.close(figure)
        image = (
            f'<img src="data:image/png;base64,{base64.b64encode(files["png"]).decode()}" alt="{html.escape(caption)}">'
        )
        self._item("figures", name, caption, private, image, files)

    def table(
        self, name: str, table: pd.DataFrame, caption: str, across: str | None = None, private: bool = False
    ) -> None:
        """The CSV keeps `table`'s tidy form. The page and LaTeX spread a summary's `across` over columns."""
        if "published" in table and table.published.isna().all():
            table = table.drop(columns="published")
        cells = as_text(_readable(table, across))
        tidy = table.round(6)
        tidy.insert(0, "case", self.case.heading, allow_duplicates=True)
        files = {"csv": to_csv(tidy).encode(), "tex": f"% {self.case.heading}\n{to_latex(cells)}".encode()}
        self._item("tables", name, caption, private, cells.to_html(index=False, border=0), files)

    def export(self, name: str, table: pd.DataFrame) -> None:
        """Save data for the user to take away, as Parquet in the private folder."""
        self._save(f"private/{name}.parquet", table.to_parquet())

    def say(self, sentence: str, finding: bool = False, private: bool = False) -> None:
        """A computed sentence. A `finding` also goes into the summary."""
        if finding:
            self._note("findings", sentence)
        display(HTML(f"<p>{html.escape(sentence)}</p>"), metadata={"nirvana": {"private": private}})

    def published(self, item: str) -> pd.DataFrame:
        """The paper's values for an item: variant, metric, published. Empty unless this is the paper's own data."""
        return claims.published(self.case.published, item)

    def printed(self, item: str, variant: str, metric: str) -> float:
        return self.published(item).set_index(["variant", "metric"]).published.get((variant, metric), math.nan)

    def claim(
        self, key: str, values: pd.Series, variant: str = "", published: float = math.nan, untestable: str = ""
    ) -> None:
        """Judge a claim by its statistic, given per protocol and repeat. Only the held-out repeats decide."""
        claim, by_protocol = claims.CLAIMS[key], dict(iter(values.groupby("protocol")))
        held_out = by_protocol.get(HELD_OUT, values[:0])
        low, high = claims.interval(held_out)
        reason = untestable or (
            "simulated data decides nothing" if self.case.simulated else "too few errors" if math.isnan(low) else ""
        )
        verdict = claims.UNTESTABLE if reason else claim.verdict(low, high)
        numbers = {
            "published": published,
            "as_published": by_protocol.get(PUBLISHED, values[:0]).mean(),
            "held_out": held_out.mean(),
            "low": low,
            "high": high,
        }
        entry = {name: None if math.isnan(value) else round(float(value), 6) for name, value in numbers.items()}
        self._note(
            "claims",
            {
                "claim": key,
                "variant": variant,
                "says": claim.says,
                "statistic": claim.statistic,
                "line": claim.line,
                **entry,
                "verdict": verdict,
                "reason": reason,
            },
        )
        size = f" Held out, {claim.statistic}: {span(held_out.mean(), low, high)}; the line is {claim.line}."
        size = "" if math.isnan(low) else size
        display(
            HTML(
                f"<p><b>{html.escape(f'{key} {variant}'.strip())}. {claim.says}: "
                f"{verdict}{reason and f' ({reason})'}.</b>{size}</p>"
            ),
            metadata={"nirvana": {"private": False}},
        )
