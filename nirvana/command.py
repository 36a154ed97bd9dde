"""The `nirvana` command. Heavy libraries are imported only by the command that needs them."""

import argparse
import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

from nirvana.cases import BUILT_IN, case_named, own_case
from nirvana.publish import runner
from nirvana.publish.notebooks import files_beside, shipped
from nirvana.study import members
from nirvana_core.commands import parsing
from nirvana_core.commands.parsing import (
    Parser,
    add_command,
    add_fit_options,
    add_profile_and_seed,
    save_and_describe,
    source_from,
    user_path,
    validator_from,
)
from nirvana_core.environment import make_repeatable
from nirvana_core.errors import InputError, MissingData, described, how_to_install, say
from nirvana_core.storage import Destination


def parser() -> Parser:
    top = Parser(
        prog="nirvana", description="Test two papers on Monte Carlo dropout, and find the predictions not to trust."
    )
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")
    add_commands(commands)
    parsing.add_commands(commands)
    return top


def main(argv: list[str] | None = None) -> int:
    make_repeatable()
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    try:
        args = parser().parse_args(argv)
        return args.run(args) or 0
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # not 0, or --fail-above would seem to have passed on rows that were never checked
    except (InputError, OSError) as error:
        say(f"nirvana: {described(error)}")
        return 1
    except ModuleNotFoundError as error:
        say(f"nirvana: {how_to_install(error)}")
        return 1
    except KeyboardInterrupt:
        say("nirvana: stopped. Run the same command to go on.")
        return 130


def add_commands(commands: Any) -> None:
    purpose = "regenerate the papers' figures and tables, with a verdict on each claim"
    reproduce = add_command(commands, "reproduce", purpose, run_reproduce)
    plan = add_command(commands, "plan", "for the Makefile: as reproduce, but Make runs the plan", run_reproduce)
    plan.add_argument("--then", dest="make", nargs=argparse.REMAINDER, required=True, help="the command of Make")
    reproduce.set_defaults(make=None)
    cases = f"panel, {', '.join(BUILT_IN)}, a .toml case file or a table (default: the panel and all cases with data)"
    for command in (reproduce, plan):
        command.add_argument("--cases", nargs="+", metavar="CASE", default=[], help=cases)
        command.add_argument("--label", metavar="COL", help="the column to predict, for a table among the cases")
        command.add_argument(
            "--out", type=user_path, metavar="DIR", help="default: reports, or for smoke reports-smoke"
        )
        add_profile_and_seed(command)
    add_command(commands, "publish", "for the Makefile: write the pages of the plan in this folder", run_publish)

    study = add_command(commands, "study", "fit a validator on your data, and run all notebooks on it", run_study)
    add_fit_options(study)
    for command in (reproduce, plan, study):
        command.add_argument("--notebooks", type=user_path, metavar="DIR", help="run these instead of the project's")
        command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")

    notebooks = add_command(commands, "notebooks", "copy the notebooks out for editing", run_notebooks)
    notebooks.add_argument("folder", type=user_path, metavar="DIR")

    site = add_command(commands, "site", "turn a finished report into a static site without private data", run_site)
    site.add_argument("--out", type=user_path, default=Path("site"), metavar="DIR", help="default: site")
    accept = add_command(commands, "accept", "mark a report's results as the committed ones", run_accept)
    for command in (site, accept):
        command.add_argument(
            "--reports", type=user_path, default=Path("reports"), metavar="DIR", help="default: reports"
        )

    add_command(commands, "data", "download what may be downloaded, and say how to get the rest", run_data)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """For an option that is not given, a notebook keeps the value that it was saved with."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def run_reproduce(args: argparse.Namespace) -> None:
    tables = [name for name in args.cases if name not in ("panel", *BUILT_IN) and not name.endswith(".toml")]
    if args.label and not tables:
        raise InputError("--label is for a table that is given by its path, and none of the cases is.")
    cases = [
        members.CASE if name == "panel" else case_named(name, label=args.label if name in tables else None)
        for name in args.cases
    ]
    # A case file may name a module beside it that builds its network. The notebooks' kernels inherit this path.
    sys.path += [str(user_path(name).absolute().parent) for name in args.cases if name.endswith(".toml")]
    # A smoke run is no result, so it takes the place of none unless it is told to.
    out = args.out or Path("reports-smoke" if args.profile == "smoke" else "reports")
    options = _given(args, "profile", "seed")
    answers = runner.reproduce(cases, out, options, args.notebooks, args.scheduler, make=args.make)
    if answers is not None:
        say(f"The report is up to date: {out / 'index.html'}")
        print(answers)


def run_publish(args: argparse.Namespace) -> None:
    runner.publish_plan(Path())


def run_study(args: argparse.Namespace) -> None:
    out = args.out.expanduser()
    os.environ.setdefault("NIRVANA_CACHE", str(out.absolute() / ".cache"))  # a user's data stays where they put it
    source = source_from(args, args.data, None if args.model else args.scale)
    first = user_path(args.data[0]).resolve()
    case = own_case(first.stem if len(args.data) == 1 else first.parent.name, Path(), **vars(source))
    runner.check_destination(out, [case], args.notebooks)
    save_and_describe(validator_from(args, out / "validator"), out / "validator", args.replace)
    if args.model:
        say("The notebooks need a network for each split, so they train the paper's. Your model is the validator's.")
    given = _given(args, "profile", "seed", "rate", "miss_rate", "confidence")
    runner.reproduce([case], out, given, args.notebooks, args.scheduler, about=case.name)
    say(f"The report is up to date: {out / 'index.html'}")


def run_notebooks(args: argparse.Namespace) -> None:
    source = shipped("notebooks")
    names = [file.relative_to(source).as_posix() for file in files_beside(source)]
    Destination(args.folder, "notebooks").check()
    if taken := [name for name in names if os.path.lexists(args.folder / name)]:
        raise InputError(f"{args.folder} already has {taken[0]}, which may hold your edits. Name another folder.")
    for name in names:
        (args.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, args.folder / name)
    say(f"Copied {len(names)} files. Open them with: jupyter lab {args.folder}")
    say(f"Run them all with: nirvana reproduce --notebooks {args.folder}")


def run_site(args: argparse.Namespace) -> None:
    from nirvana.publish.site.building import build_site

    build_site(args.reports, args.out)
    say(f"The site is ready: {args.out / 'index.html'}")


def run_accept(args: argparse.Namespace) -> None:
    from nirvana.publish.results import accept
    from nirvana.publish.site.building import publish

    with runner.locked(args.reports):
        accept(args.reports)
        publish(args.reports)
    say(f"The results in {args.reports} are now marked as the committed ones. Commit that folder.")


def run_data(args: argparse.Namespace) -> None:
    missing = []
    for case in BUILT_IN.values():
        try:
            case.fetch()
            say(f"{case.name} is ready.")
        except MissingData as error:
            missing.append(str(error))
    for message in dict.fromkeys([*missing, *members.fetch("default")]):
        say(message)
