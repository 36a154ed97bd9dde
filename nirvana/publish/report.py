"""What a notebook shows is also what it saves: figures, tables, sentences and verdicts."""

import base64
import html
import json
import math
import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display

from nirvana.publish.figures import figure_files, figure_of
from nirvana.publish.ownership import RECORD
from nirvana.publish.tables import grid_of, tidy_csv, to_html, to_latex, with_row_labels
from nirvana.study import claims
from nirvana.study.claims import Claim
from nirvana_core.errors import InputError

Claims = str | Claim | Sequence[str | Claim]


def _keys(claim: Claims) -> list[str]:
    several = [claim] if isinstance(claim, str | Claim) else claim
    return [each if isinstance(each, str) else each.key for each in several]


def _captioned(caption: str, body: str) -> dict[str, Any]:
    shown = f'<figure><figcaption>{html.escape(caption)}</figcaption><div style="overflow-x:auto">{body}</div></figure>'
    return {"text/html": f'<div class="mathjax_ignore tex2jax_ignore">{shown}</div>', "text/plain": caption}


def _paragraph(text: str, bold_start: str = "") -> dict[str, Any]:
    shown = f"<b>{html.escape(bold_start)}</b> {html.escape(text)}"
    return {"text/html": f'<p class="mathjax_ignore tex2jax_ignore">{shown}</p>', "text/plain": f"{bold_start} {text}"}


class Report:
    """Shows results in a notebook. Given a folder `out`, it saves them there too, for the pages of the report.

    `study` is a `Study` or a `Panel`. Only what goes through a report is published. Pass `private=True` for whatever
    shows raw rows, frames or points: that stays out of git and the site. Pass `claim`, one key or several, to put an
    item on that claim's page as well.
    """

    def __init__(self, study: Any, out: str | Path | None = None) -> None:
        self.study = study
        self.case = study.case
        folder = out or os.environ.get("NIRVANA_OUT")  # set for a notebook that has no parameter `out`
        self.out = Path(folder).expanduser() if folder else None
        self._record({"kind": "start"})

    def figure(self, name: str, drawn: Any, caption: str, private: bool = False, claim: Claims = ()) -> None:
        """Show a matplotlib figure, axes or a seaborn grid, and save it as PNG and PDF."""
        files, caption = figure_files(figure_of(drawn), "\n".join(self._heading)), self._with_caveat(caption)
        image = base64.b64encode(files["png"]).decode()
        shown = _captioned(caption, f'<img src="data:image/png;base64,{image}" alt="{html.escape(caption)}">')
        self._show(shown, self._save("figures", name, files, caption, private, claim))

    def table(
        self,
        name: str,
        table: pd.DataFrame | pd.Series,
        caption: str,
        across: str | Sequence[str] | None = None,
        private: bool = False,
        claim: Claims = (),
    ) -> None:
        """Show a table with its row labels, and save it as CSV and LaTeX.

        The columns mean, low and high are shown as one. `across` names one or two columns whose values become the
        headings of those means. The CSV keeps the table as it was given.
        """
        table, caption = with_row_labels(table), self._with_caveat(caption)
        if "published" in list(table.columns) and table["published"].isna().all():
            table = table.drop(columns="published")
        grid = grid_of(table, across)
        files = {
            "csv": tidy_csv(table, "; ".join(self._heading)).encode(),
            "tex": to_latex(grid, f"{self.case.heading}. {caption}").encode(),
        }
        entry = self._save("tables", name, files, caption, private, claim)
        self._show(_captioned(caption, to_html(grid)), entry | {"grid": vars(grid)})

    def interactive(self, name: str, figure: Any, caption: str, private: bool = False, claim: Claims = ()) -> None:
        """Show a plotly figure, such as a 3D view to turn. It needs no network, in JupyterLab or on the site."""
        text, caption = figure.to_json(), self._with_caveat(caption)
        display(_paragraph(caption), raw=True)
        shown = {"application/vnd.plotly.v1+json": json.loads(text), "text/plain": caption}
        self._show(shown, self._save("interactive", name, {"json": text.encode()}, caption, private, claim))

    def export(self, name: str, result: Any) -> None:
        """Save a DataFrame as Parquet, or a Keras model as a .keras file, in the private folder."""
        suffix = "parquet" if isinstance(result, pd.DataFrame) else "keras"
        file = self._file(f"private/{_checked(name)}.{suffix}")
        if file:
            save = result.to_parquet if isinstance(result, pd.DataFrame) else result.save
            save(file)
            self._record(
                {"kind": "exports", "name": name, "stem": f"private/{name}", "formats": [suffix], "private": True}
            )

    def say(
        self, sentence: str, finding: bool = False, private: bool = False, claim: Claims = (), limit: bool = False
    ) -> None:
        """Show a computed sentence. A `finding` is repeated on the case's page.

        On a claim's page, a finding explains why the result differs from the published number. A `limit` changes how
        far to trust an answer, so it stands beside the answer to its `claim`, or without one above all of the case's.
        """
        sentence = self._with_caveat(sentence)
        entry = {"kind": "sentence", "text": sentence, "finding": finding, "claims": _keys(claim), "limit": limit}
        self._show(_paragraph(sentence), entry | {"private": self._is_private(private)})

    def claim(
        self, claim: str | Claim, estimate: Any, variant: str = "", published: float = math.nan, untestable: str = ""
    ) -> None:
        """Judge a claim by an estimate from `study.estimate`. `untestable` is a reason to give no verdict."""
        record = claims.judge(claim, estimate, self.case, variant, published, untestable, bool(self.study.departures))
        record["effect"] = self._with_caveat(record["effect"])
        record["reason"] = "; ".join(filter(None, [record["reason"], *self._marks]))
        record["departures"] = self.study.departures
        name = f"{record['claim']} {variant}".strip()
        shown = _paragraph(record["effect"], f"{name}. {record['question']} {record['headline']}")
        self._show(shown, {"kind": "claim", "record": record})

    @property
    def _marks(self) -> list[str]:
        """Why the next result cannot be taken for a test of the papers, if it cannot."""
        marks = ["a smoke run, too small to mean anything"] if self.study.sizes.name == "smoke" else []
        if self.study.departures:
            marks.append(f"not the paper's method: {', '.join(self.study.departures)}")
        return marks

    @property
    def _heading(self) -> list[str]:
        return [self.case.heading, *self._marks]

    def _with_caveat(self, text: str) -> str:
        caveats = [f"This is {mark}." for mark in self._marks]
        if self.study.departures:
            caveats.append('So "as published" means only its way to split and score the rows.')
        return " ".join(filter(None, [text, *caveats]))

    def _is_private(self, private: bool) -> bool:
        """Objects from the built-in simulator are nobody's data, so they may always be shown."""
        is_our_simulation = self.case.simulated and not self.case.data
        return private and not is_our_simulation

    def _file(self, name: str) -> Path | None:
        if self.out is None:
            return None
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        return self.out / name

    def _save(
        self, kind: str, name: str, files: dict[str, bytes], caption: str, private: bool, claim: Claims
    ) -> dict[str, Any]:
        """Write an item's files, and give its entry for the record."""
        private = self._is_private(private)
        stem = f"{'private' if private else kind}/{_checked(name)}"
        for suffix, content in files.items():
            if file := self._file(f"{stem}.{suffix}"):
                file.write_bytes(content)
        entry = {"kind": kind, "name": name, "stem": stem, "formats": list(files), "private": private}
        return entry | {"caption": caption, "claims": _keys(claim)}

    def _record(self, entry: dict[str, Any]) -> None:
        if file := self._file(RECORD):
            line = entry | {"case": self.case.name, "study": self.study.record()}
            with file.open("a", encoding="utf-8") as stream:
                print(json.dumps(line, default=str), file=stream)

    def _show(self, shown: dict[str, Any], entry: dict[str, Any]) -> None:
        """The output and the entry share an id, by which the notebook's page puts the entry after its cell."""
        identifier = uuid.uuid4().hex
        self._record(entry | {"id": identifier})
        display(shown, raw=True, metadata={"nirvana": identifier})


def _checked(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f'"{name}" cannot name a file of the report. Use letters, digits, "_" and "-".')
    return name
