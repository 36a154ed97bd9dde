"""The one page of verdicts, gathered from the folders of all cases."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from nirvana.publish.pages import render
from nirvana.publish.text import span, to_csv, to_latex
from nirvana.storage import RUN, SUMMARY, write_text
from nirvana.study.claims import CLAIMS, FAILS, HOLDS, UNTESTABLE

OWN = "paper's data"
RULE = (
    "Each cell gives the verdict and the size of the effect on held-out data. A claim holds if the 95% interval over "
    "splits lies on its side of the line, does not hold if it lies on the other, and is otherwise inconclusive."
)
PROTOCOLS = (
    "As published repeats the authors' procedure, leaks included. Held out, nothing has seen the test rows. "
    "The paper's number is shown only beside the paper's own data: other data tests a claim, but reproduces no number."
)


def read_cases(out: Path) -> list[dict[str, Any]]:
    """The record of every case in `out`, the papers' own data first."""
    cases = [json.loads(file.read_text("utf-8")) for file in sorted(out.glob(f"[!.]*/{RUN}"))]
    return sorted(cases, key=lambda case: (case["lidar"], case["kind"] != OWN, case["kind"] == "simulated"))


def _claims(cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Per claim and variant, its result on each case."""
    groups = defaultdict(list)
    for case in cases:
        for row in case["claims"]:
            shown = {"case": case, "span": span(row["held_out"], row["low"], row["high"])}
            groups[row["claim"], row["variant"]].append(row | shown)
    ordered = sorted(groups, key=lambda key: list(CLAIMS).index(key[0]))
    return [
        {"key": " ".join(filter(None, key)), "says": groups[key][0]["says"], "cells": groups[key]} for key in ordered
    ]


def scorecard(cases: list[dict[str, Any]]) -> pd.DataFrame:
    columns = [
        "claim",
        "variant",
        "case",
        "published",
        "as_published",
        "held_out",
        "low",
        "high",
        "line",
        "verdict",
        "reason",
    ]
    rows = [cell | {"case": cell["case"]["heading"]} for group in _claims(cases) for cell in group["cells"]]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[3:8], float))


def headlines(cases: list[dict[str, Any]]) -> list[str]:
    """The claims in words, sorted by which verdicts they got. Each count is of the cases that could test the claim."""
    kinds = {
        (HOLDS,): "Holds on some cases, and fails on none",
        (FAILS,): "Fails on some cases, and holds on none",
        (HOLDS, FAILS): "Holds on some cases, and fails on others",
        (): "Inconclusive on every case",
    }
    verdicts: dict[str, dict[str, Counter]] = defaultdict(dict)
    for group in _claims(cases):
        if counts := Counter(cell["verdict"] for cell in group["cells"] if cell["verdict"] != UNTESTABLE):
            verdicts[group["says"]][group["cells"][0]["variant"]] = counts
    found = defaultdict(list)
    for says, variants in verdicts.items():
        kind = tuple(verdict for verdict in (HOLDS, FAILS) if any(counts[verdict] for counts in variants.values()))
        tallies = (
            f"{name} {' and '.join(str(counts[verdict]) for verdict in kind)} of {counts.total()}".strip()
            for name, counts in variants.items()
        )
        found[kind].append(f"{says} ({', '.join(tallies)})" if kind else says)
    sentences = [f"{words}: {'; '.join(found[kind])}." for kind, words in kinds.items() if kind in found]
    if smoke := [case["name"] for case in cases if case["run"]["profile"]["name"] == "smoke"]:
        sentences.insert(
            0, f"The smoke profile only tries the machinery. Do not read anything into: {', '.join(smoke)}."
        )
    return sentences


def write_summary(out: Path, status: dict[str, Any], public: bool = False) -> None:
    """`status` names the cases of this run, and those that are missing. Pages link to raw data unless `public`."""
    cases, figures = read_cases(out), defaultdict(list)
    for case in cases:
        run, places = case["run"], ("",) if public else ("", "private/")
        when = "From this run" if case["name"] in status["ran"] else "From an earlier run"
        what = ", ".join(filter(None, [case["title"], f"{run['rows']:,} rows"]))
        case["provenance"] = f"{what}. {when}: profile {run['profile']['name']}, seed {run['seed']}"
        pages = ((name, f"{place}{name}.html") for name in case["notebooks"] for place in places)
        case["pages"] = {name: page for name, page in pages if (out / case["name"] / page).exists()}
        for item in case["items"]:
            if item["kind"] == "figures" and not item["private"]:
                figures[item["name"]].append((case, item))
    matrices = []
    for lidar, paper in ((False, "The validator paper's claims"), (True, "The LIDAR paper's claims")):
        if among := [case for case in cases if case["lidar"] == lidar]:
            rows = _claims(among)
            for row in rows:
                by_case = {cell["case"]["name"]: cell for cell in row["cells"]}
                row["cells"] = [by_case.get(case["name"], {"verdict": "", "held_out": None}) for case in among]
            matrices.append({"paper": paper, "cases": among, "rows": rows})
    values = {
        "cases": cases,
        "figures": figures,
        "matrices": matrices,
        "groups": _claims(cases),
        "headlines": headlines(cases),
    }
    values |= {
        "title": "Does Monte Carlo dropout tell when a network is wrong?",
        "missing": status["missing"],
        "own": OWN,
        "rule": RULE,
        "protocols": PROTOCOLS,
    }  # type: ignore[dict-item]
    write_text(out / "scorecard.csv", to_csv(scorecard(cases)))
    write_text(out / "scorecard.tex", to_latex(scorecard(cases)))
    write_text(out / SUMMARY, json.dumps(status, indent=1) + "\n")
    for page in ("README.md", "index.html"):
        write_text(out / page, render(page, **values))
