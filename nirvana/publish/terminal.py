"""Messages for the person at the terminal."""

import sys


def say(line: str) -> None:
    """Print to standard error, which leaves standard output to a command's result."""
    print(line, file=sys.stderr, flush=True)
