"""What a validator's report says about where it came from."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class About:
    files: list[str] = field(default_factory=list)  # that `nirvana fit` read, as absolute paths
    fitted: str = ""  # the date, as in 2024-01-31
    tolerance_was_given: bool | None = None  # None if that is not known
    caveat: str = ""  # a sentence that opens the report
