"""What the commands' parsers share."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from nirvana.errors import InputError
from nirvana.study.profiles import PROFILES


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to 1, such as 0.1")
    return float(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 10_000:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 9999")
    return int(text)


def add_command(commands: Any, name: str, purpose: str, run: Callable[..., int | None]) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=purpose, description=purpose)
    command.set_defaults(run=run)
    return command


def add_profile_and_seed(command: argparse.ArgumentParser) -> None:
    command.add_argument("--profile", choices=PROFILES, default="default")
    command.add_argument("--seed", type=seed, default=0, metavar="N")
