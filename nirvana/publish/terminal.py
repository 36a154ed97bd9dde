"""Messages for the person at the terminal."""

import sys


def say(line: str) -> None:
    """Print to standard error, which leaves standard output to a command's result."""
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, so that two threads' lines do not mix
