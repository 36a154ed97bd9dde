"""The commands that run the notebooks and publish their results."""

import argparse
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from nirvana.data.cases import BUILT_IN, case_named
from nirvana.errors import InputError, MissingData
from nirvana.publish.runner import NOTEBOOK_FOLDER, reproduce, say

if TYPE_CHECKING:
    pass

from typing import Any

from nirvana.cli.arguments import add_command, add_profile_and_seed
from nirvana.cli.validator_commands import add_fit_options, case_from, save_and_describe, validator_from


def add_commands(commands: Any) -> None:
    again = add_command(
        commands, "reproduce", "regenerate the papers' figures and tables, with a verdict on each claim", run_reproduce
    )
    again.add_argument(
        "--cases",
        nargs="+",
        metavar="NAME",
        default=[],
        help=f"{', '.join(BUILT_IN)}, or a .toml file (default: all with data)",
    )
    again.add_argument("--out", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    again.add_argument("--make", help=argparse.SUPPRESS)
    add_profile_and_seed(again)
    study = add_command(commands, "study", "run all notebooks on your data, and fit a validator", run_study)
    add_fit_options(study)
    for sub in (again, study):
        sub.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")
    add_command(commands, "notebooks", "copy the notebooks out for editing", run_notebooks).add_argument(
        "folder", type=Path, metavar="DIR"
    )
    site = add_command(commands, "site", "turn finished reports into a static site without private data", run_site)
    site.add_argument("--reports", type=Path, default=Path("reports"), metavar="DIR")
    site.add_argument("--out", type=Path, default=Path("site"), metavar="DIR")
    add_command(commands, "data", "download what may be downloaded, and say how to get the rest", run_data)


def run_reproduce(args: argparse.Namespace) -> None:
    reproduce([case_named(name) for name in args.cases], args.profile, args.out, args.seed, args.scheduler, args.make)


def run_study(args: argparse.Namespace) -> None:
    os.environ.setdefault("NIRVANA_CACHE", str(args.out.resolve() / ".cache"))  # a user's data stays where they put it
    validator = validator_from(args, args.out / "validator")
    if args.model:
        say("The notebooks need a network for each split, so they train the paper's. Your model is the validator's.")
    reproduce(
        [case_from(args, args.data, None if args.model else args.scale)],
        args.profile,
        args.out,
        args.seed,
        args.scheduler,
        rate=args.rate,
    )
    save_and_describe(validator, args.out / "validator")


def run_notebooks(args: argparse.Namespace) -> None:
    notebooks = sorted(NOTEBOOK_FOLDER.glob("*.ipynb"))
    if taken := [file.name for file in notebooks if (args.folder / file.name).exists()]:
        raise InputError(f"{args.folder} already has {taken[0]}, which may hold your edits. Name another folder.")
    args.folder.mkdir(parents=True, exist_ok=True)
    for file in notebooks:
        shutil.copyfile(file, args.folder / file.name)
    say(f"Copied {len(notebooks)} notebooks. Open them with: jupyter lab {args.folder}")


def run_site(args: argparse.Namespace) -> None:
    from nirvana.publish.site import build_site

    build_site(args.reports, args.out)
    say(f"The site is in {args.out}.")


def run_data(args: argparse.Namespace) -> None:
    for case in BUILT_IN.values():
        try:
            case.fetch()
            say(f"{case.name} is ready.")
        except MissingData as error:
            say(str(error))
