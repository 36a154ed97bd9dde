"""How large a run is. Every profile makes the same figures."""

from dataclasses import dataclass

from nirvana_core.commands.parsing import EFFORTS
from nirvana_core.errors import check_known


@dataclass(frozen=True)
class Profile:
    name: str
    repeats: int  # random splits, for the protocols that decide no claim
    fewest_deals: int  # A deal shares the rows out among three folds, each of which is tested once.
    most_deals: int
    rates: int  # dropout rates in RQ3's sweep
    passes: int
    epochs: int
    rq4_rounds: int
    round_epochs: int
    scenes: int  # of the simulated LIDAR case

    def deals(self, rows: int) -> int:
        """Small data sets get more deals: theirs are cheap, and their networks differ most from deal to deal."""
        return max(self.fewest_deals, min(self.most_deals, ROWS_OVER_ALL_DEALS // rows))


ROWS_OVER_ALL_DEALS = 50_000
PROFILES = {
    "smoke": Profile(
        "smoke", repeats=1, fewest_deals=1, most_deals=1, rates=3,
        rq4_rounds=2, round_epochs=1, scenes=12, **EFFORTS["smoke"],
    ),
    "default": Profile(
        "default", repeats=3, fewest_deals=3, most_deals=5, rates=12,
        rq4_rounds=10, round_epochs=5, scenes=45, **EFFORTS["default"],
    ),
    "paper": Profile(
        "paper", repeats=20, fewest_deals=7, most_deals=7, rates=50,
        rq4_rounds=30, round_epochs=5, scenes=45, **EFFORTS["paper"],
    ),
}  # fmt: skip


def profile_named(name: str) -> Profile:
    check_known("profile", name, PROFILES)
    return PROFILES[name]
