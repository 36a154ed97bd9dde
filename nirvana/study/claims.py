"""The papers' claims, and the rule that turns an estimate into a verdict in plain words."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nirvana.cases import Case
from nirvana_core.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from nirvana.study.intervals import Estimate

HOLDS = "holds"
FAILS = "does not hold"
TOO_SMALL = "too small to matter"
INCONCLUSIVE = "inconclusive"
UNTESTABLE = "not testable here"
ANSWERS = {HOLDS: "yes", FAILS: "no", TOO_SMALL: "no", INCONCLUSIVE: "open", UNTESTABLE: ""}


@dataclass(frozen=True)
class Claim:
    """A statement that holds if its statistic lies between `above` and `below`.

    With a `margin`, a gain counts only if it is at least that far above `above`.
    """

    key: str
    says: str
    statistic: str
    above: float = 0
    below: float = math.inf
    margin: float = 0
    limits: tuple[float, float] = (-math.inf, math.inf)  # what the statistic can be
    # The rest is wording for the report.
    question: str = ""
    yes: str = ""
    no: str = ""
    effect: str = ""  # a sentence with {} in place of the estimate
    in_points: bool = False  # whether it is a difference of shares, which reads best in percentage points
    paper_says: str = ""
    we_did: str = ""

    @property
    def line(self) -> str:
        sides = (("above", self.above), ("below", self.below))
        return " and ".join(f"{side} {value:g}" for side, value in sides if math.isfinite(value))

    def verdict(self, estimate: Estimate) -> str:
        if math.isnan(estimate.low):
            return UNTESTABLE
        if estimate.high < self.above or estimate.low > self.below:
            return FAILS
        if self.margin and estimate.high < self.above + self.margin:
            return TOO_SMALL
        if self.above < estimate.low and estimate.high < self.below and estimate.mean >= self.above + self.margin:
            return HOLDS
        return INCONCLUSIVE

    def bounded(self, estimate: Estimate) -> Estimate:
        """The estimate, with its interval cut to what the statistic can be."""
        if math.isnan(estimate.low):
            return estimate
        return estimate._replace(low=max(estimate.low, self.limits[0]), high=min(estimate.high, self.limits[1]))

    @property
    def unit(self) -> str:
        return "points" if self.in_points else ""

    def number(self, value: float) -> str:
        """A value of the statistic as a reader expects it, without its unit."""
        if not self.in_points:
            return f"{value:#.2g}"
        decimals = 1 if abs(value) >= 0.0005 else 2  # so that an end just below 0 does not read as above it
        points = round(100 * value, decimals)
        return f"{points:+.{decimals}f}" if points else "0.0"

    def headline(self, verdict: str, reason: str = "") -> str:
        """The answer to the claim's question, in words that stand alone."""
        if verdict == HOLDS:
            return f"Yes. {self.yes or self.says.rstrip('.') + '.'}"
        if verdict == FAILS:
            return f"No. {self.no or 'The data speaks against this claim.'}"
        if verdict == TOO_SMALL:
            margin = f"{100 * self.margin:g} points" if self.in_points else f"{self.margin:g}"
            return f"No: any gain is under {margin}."
        if verdict == INCONCLUSIVE:
            return "Open. This data does not settle it."
        return f"Not testable here: {reason}."

    def effect_in_words(self, estimate: Estimate) -> str:
        if math.isnan(estimate.mean):
            return ""
        size = f"{self.number(estimate.mean)} {self.unit}".strip()
        if not math.isnan(estimate.low):
            size += f" (95% interval {self.number(estimate.low)} to {self.number(estimate.high)})"
        if self.effect:
            return self.effect.replace("{}", size)
        return f"{self.statistic[:1].upper()}{self.statistic[1:]}: {size}."


_SETTINGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
CLAIMS = {key: Claim(key, **settings) for key, settings in _SETTINGS.items()}


def claim_named(claim: str | Claim) -> Claim:
    """One of the papers' claims by its key, or a notebook's own claim as it is."""
    if isinstance(claim, Claim):
        if CLAIMS.get(claim.key, claim) != claim:
            raise InputError(f'"{claim.key}" is the key of a claim of the papers. Give yours another, such as "RQ5".')
        return claim
    if claim not in CLAIMS:
        known = suggest(claim, CLAIMS, "The papers' claims")
        raise InputError(f'There is no claim "{claim}". {known} For one of your own, pass a nirvana.Claim.')
    return CLAIMS[claim]


def name_of(record: dict[str, Any]) -> str:
    """Such as "RQ1 (by entropy)"."""
    return f"{record['claim']} ({record['variant']})" if record["variant"] else record["claim"]


def in_two_lines(record: dict[str, Any], name: str = "") -> str:
    """A verdict for the terminal."""
    return f"{name or name_of(record)}: {record['question']}\n    {record['headline']} {record['effect']}".rstrip()


def _what_the_paper_prints(claim: Claim, case: Case, variant: str, published: float) -> tuple[float, str]:
    """The paper's value of this statistic on this case, and the same in words. For the panel, the paper's range."""
    from nirvana.study.published import gains_without_a_control, statistic_of

    def span(values: pd.Series) -> str:
        ends = dict.fromkeys(map(claim.number, (values.min(), values.max())))
        return f"{' to '.join(ends)} {claim.unit}".strip()

    gains = gains_without_a_control(claim.key, variant)
    if len(gains := gains[gains.index == case.published] if case.published else gains):
        where = f"{len(gains)} data sets" if len(gains) > 1 else "its own data"
        return math.nan, f"{span(gains)} of accuracy on {where}, from before to after, with no control"
    printed = statistic_of(claim.key)
    if case.name == "panel" and len(printed):
        return math.nan, f"{span(printed)} on {len(printed)} data sets"
    value = printed.get(case.published, math.nan) if math.isnan(published) else published
    return value, "" if math.isnan(value) else f"{claim.number(value)} {claim.unit}".strip()


def _for_json(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None


def judge(
    claim: str | Claim,
    estimate: Estimate,
    case: Case,
    variant: str = "",
    published: float = math.nan,
    untestable: str = "",
    departs: bool = False,
) -> dict[str, Any]:
    """The record of one verdict, with its numbers and its wording. `untestable` is a reason to give none.

    A run that `departs` from the paper's method is not set beside the paper's numbers.
    """
    claim = claim_named(claim)
    estimate = claim.bounded(estimate)
    if case.task == "regression" and claim.key in CLAIMS:
        untestable = "regression is beyond the paper"
    if not untestable and math.isnan(estimate.low):
        untestable = "too few errors"
    verdict = UNTESTABLE if untestable else claim.verdict(estimate)
    published, paper_prints = (math.nan, "") if departs else _what_the_paper_prints(claim, case, variant, published)
    numbers = {
        "margin": claim.margin,
        "above": claim.above,
        "below": claim.below,
        "published": published,
        "as_published": estimate.as_published,
        "held_out": estimate.mean,
        "low": estimate.low,
        "high": estimate.high,
    }
    return {
        "claim": claim.key,
        "variant": variant,
        "says": claim.says,
        "question": claim.question or f"{claim.says.rstrip('.')}: is that so?",
        "statistic": claim.statistic,
        "line": claim.line,
        **{name: _for_json(value) for name, value in numbers.items()},
        "verdict": verdict,
        "reason": untestable or ("simulated" if case.simulated else ""),
        "answer": ANSWERS[verdict],
        "headline": claim.headline(verdict, untestable),
        "effect": claim.effect_in_words(estimate),
        "paper_prints": paper_prints,
        "evidence": estimate.evidence,
        "paper_says": claim.paper_says,
        "we_did": claim.we_did,
        "scale": 100 if claim.in_points else 1,
        "unit": claim.unit,
    }
