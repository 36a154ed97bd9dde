"""How large a run is. Every profile makes the same figures."""

from dataclasses import dataclass

from nirvana.errors import InputError, suggest


@dataclass(frozen=True)
class Profile:
    name: str
    repeats: int
    long_repeats: int  # of whatever trains many networks per repeat: RQ4, LIDAR, ensembles
    rates: int
    passes: int
    epochs: int
    rq4_rounds: int
    round_epochs: int
    lidar_rounds: int
    lidar_epochs: int  # a round
    nsga2_objects: int
    nsga2_generations: int
    scenes: int  # simulated


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("smoke", 2, 2, 3, 10, 3, 2, 1, 2, 1, 2, 3, 12),
        Profile("default", 5, 5, 12, 100, 100, 10, 5, 10, 3, 32, 30, 45),
        Profile("paper", 20, 5, 50, 100, 500, 30, 5, 50, 3, 300, 30, 45),
    )
}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise InputError(f'There is no profile "{name}". {suggest(name, PROFILES, "The profiles")}')
    return PROFILES[name]
