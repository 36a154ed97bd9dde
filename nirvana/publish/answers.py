"""Each claim's general answer: which verdicts make the headline, and what they come to in words."""

from collections import Counter
from typing import NamedTuple

from nirvana.publish.results import CaseResult, Record, claim_keys, verdicts_on

SMOKE_WARNING = "This is a smoke run, which only tries the machinery. Read nothing into its answers."

# The opening of the front page has a sentence on each of these claims, chosen by its answer.
OPENING = {
    "RQ1": {
        "yes": "The predictions that it is least sure of are more often wrong.",
        "no": "The predictions that it is least sure of are no more often wrong.",
        "open": "It is open whether the predictions that it is least sure of are more often wrong.",
    },
    "RQ2a": {
        "yes": "A validator built on that uncertainty finds errors as well as its paper reports.",
        "no": "A validator built on that uncertainty does not find errors as well as its paper reports.",
        "open": "It is open whether a validator built on that uncertainty is as good as its paper reports.",
    },
    "RQ4a": {
        "yes": "Retraining on uncertain inputs helps.",
        "no": "Retraining on uncertain inputs gains no accuracy worth having.",
        "open": "It is open whether retraining on uncertain inputs helps.",
    },
}


class Answer(NamedTuple):
    result: CaseResult
    record: Record
    is_one_of_several_cases: bool = False

    @property
    def name(self) -> str:
        """Such as "RQ1 (by entropy)", with the case if it has to be told from others."""
        case = f"on {self.result.name}" if self.is_one_of_several_cases else ""
        variant = f"({self.record['variant']})" if self.record["variant"] else ""
        return " ".join(filter(None, [self.record["claim"], variant, case]))

    @property
    def committed(self) -> Record | None:
        """The committed verdict, if this one comes from the reader's own run."""
        earlier = self.result.rerun_of
        return earlier.verdict_on(self.record["claim"], self.record["variant"]) if earlier else None


def is_only_smoke(results: list[CaseResult]) -> bool:
    return all(result.is_smoke for result in results)


def general_answers(results: list[CaseResult]) -> list[Answer]:
    """The panel's verdict on each claim. For a claim that the panel does not judge, those of the cases that do.

    Simulated data never counts. Nor does a smoke run beside real results: its case's committed verdicts stand in.
    """
    counted = [result for result in results if result.kind != "simulated"]
    if not is_only_smoke(results):
        counted = [each for result in counted if (each := result.committed if result.is_smoke else result)]
    answers = []
    for key in claim_keys(counted):
        verdicts = verdicts_on(key, counted)
        of_the_panel = [(result, record) for result, record in verdicts if result.kind == "panel"]
        tested = [(result, record) for result, record in verdicts if record["answer"]]
        chosen = of_the_panel or tested or verdicts
        several = len({result.name for result, _ in chosen}) > 1
        answers += [Answer(result, record, several) for result, record in chosen]
    return answers


def opening(answers: list[Answer]) -> tuple[str, str]:
    """The answer to the front page's question: a word or two, and the sentences that explain it."""
    if departures := dict.fromkeys(each for answer in answers for each in answer.record.get("departures", [])):
        return "These answers are not about the papers' methods.", f"What differs: {', '.join(departures)}."
    found = {}
    for key in OPENING:
        given = {answer.record["answer"] for answer in answers if answer.record["claim"] == key} - {""}
        if given:
            found[key] = given.pop() if len(given) == 1 else "open"
    sentences = " ".join(OPENING[key][answer] for key, answer in found.items())
    if "RQ1" not in found:
        return "", sentences
    if found["RQ1"] == "yes":
        return ("Yes." if found.get("RQ2a", "yes") == "yes" else "Partly."), sentences
    return ("No." if found["RQ1"] == "no" else "This data does not settle it."), sentences


def tally(answers: list[Answer]) -> str:
    counts = Counter(answer.record["answer"] for answer in answers)
    parts = [f"{counts[word]} {word}" for word in ("yes", "no", "open") if counts[word]]
    return f"The answers: {', '.join(parts)}." if parts else ""


def comparison(results: list[CaseResult]) -> str:
    """A sentence on whether the reader's own verdicts match the committed ones. Empty if none can be compared."""
    pairs = [(result, *pair) for result in results for pair in result.compared_with_committed()]
    if not pairs:
        return ""
    different = [
        f'{Answer(result, own, True).name} went from "{committed["verdict"]}" to "{own["verdict"]}"'
        for result, own, committed in pairs
        if own["verdict"] != committed["verdict"]
    ]
    cases = ", ".join(dict.fromkeys(result.name for result, _, _ in pairs))
    sentence = (
        f"In your own run of {cases}, {len(pairs) - len(different)} of {len(pairs)} verdicts match the committed ones."
    )
    return f"{sentence} {'; '.join(different)}." if different else sentence


def panel_size(results: list[CaseResult]) -> str:
    """A sentence for a rerun of the panel that had fewer members than the committed one."""
    for result in results:
        if result.kind == "panel" and result.rerun_of and not result.is_smoke:
            own, committed = (len(each.settings.get("members", [])) for each in (result, result.rerun_of))
            if own < committed:
                return f"Your panel had {own} data sets, and the committed one has {committed}."
    return ""


def as_text(results: list[CaseResult]) -> str:
    """The answers for the terminal."""
    lines = []
    for answer in general_answers(results):
        record = answer.record
        lines += [f"{answer.name}: {record['question']}", f"    {record['headline']} {record['effect']}".rstrip()]
        if answer.committed and answer.committed["verdict"] != record["verdict"]:
            lines.append(f"    Committed: {answer.committed['headline']}")
    if any(result.kind == "simulated" and result.claims for result in results) and not lines:
        lines.append("Simulated data gives no general answer. Its own verdicts are in the scorecard.")
    notes = [SMOKE_WARNING if is_only_smoke(results) else "", panel_size(results), comparison(results)]
    return "\n".join([*lines, *filter(None, notes)])
