"""The `nirvana` command. Heavy libraries are imported only by the command that needs them."""

import argparse
import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from nirvana.cases import BUILT_IN, CHOICES, Case, case_named, own_case
from nirvana.environment import make_repeatable
from nirvana.errors import InputError, MissingData
from nirvana.profiles import PROFILES
from nirvana.runner import NOTEBOOK_FOLDER, NotebookFailed, reproduce, say

if TYPE_CHECKING:
    from nirvana.validator import Validator

GATE_FAILED = 3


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


def parser() -> Parser:
    top = Parser(
        prog="nirvana", description="Test two papers on Monte Carlo dropout, and find the predictions not to trust."
    )
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        sub.set_defaults(run=globals()[f"run_{name}"])
        return sub

    again = command("reproduce", "regenerate the papers' figures and tables, with a verdict on each claim")
    again.add_argument(
        "--cases",
        nargs="+",
        metavar="NAME",
        default=[],
        help=f"{', '.join(BUILT_IN)}, or a .toml file (default: all with data)",
    )
    again.add_argument("--out", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    again.add_argument("--make", help=argparse.SUPPRESS)
    study, fit = (
        command("study", "run all notebooks on your data, and fit a validator"),
        command("fit", "fit a validator on your data"),
    )
    for sub in (study, fit):
        add = sub.add_argument
        add(
            "data",
            nargs="+",
            metavar="DATA",
            help="tables (CSV, TSV, zip, Excel, Parquet), a folder of images by class, or a LIDAR folder",
        )
        add("--label", metavar="COL", help="the column to predict (tables only)")
        add("--out", type=Path, required=True, metavar="DIR")
        add("--time", metavar="COL", help="split by this time (default: a column of timestamps, if any)")
        add("--group", metavar="COL", help="keep the rows of a machine, patient or drive together")
        add(
            "--split",
            choices=CHOICES["split"],
            default="auto",
            help="time: the rows are in time order; random: they are independent",
        )
        add("--drop", nargs="+", action="extend", default=[], metavar="COL", help="columns that are not inputs")
        add("--task", choices=CHOICES["task"][1:], help="default: text, or at most 20 whole numbers, are classes")
        add(
            "--tolerance", type=float, help="a regression is wrong if off by more (default: the model's standard error)"
        )
        add("--miss-rate", type=share, default=0.1, help="the share of errors that may go unflagged (default: 0.1)")
        add("--confidence", type=share, default=0.9, help="of that promise (default: 0.9)")
        add("--rate", type=share, help="dropout rate (default: 0.1, or your model's own)")
        add = sub.add_argument_group("your own model").add_argument
        add("--model", type=Path, metavar="FILE", help="a .keras or .h5 file")
        add("--calibration", nargs="+", metavar="DATA", help="labelled rows that the model never saw")
        add("--scale", choices=CHOICES["scale"], help="how its inputs are scaled (default: none)")
        add("--classes", nargs="+", default=[], metavar="NAME", help="its outputs in order (default: sorted)")
    for sub in (again, study, fit):
        sub.add_argument("--profile", choices=PROFILES, default="default")
        sub.add_argument("--seed", type=seed, default=0, metavar="N")
    for sub in (again, study):
        sub.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")
    check = command("check", "print each row of DATA with its prediction and flag, as CSV")
    check.add_argument("validator", type=Path, metavar="DIR")
    check.add_argument("data", type=Path, metavar="DATA")
    check.add_argument("--sort", action="store_true", help="the most suspect rows first")
    check.add_argument(
        "--fail-above",
        type=share,
        default=1,
        metavar="SHARE",
        help=f"exit with {GATE_FAILED} if a larger share is flagged",
    )
    command("notebooks", "copy the notebooks out for editing").add_argument("folder", type=Path, metavar="DIR")
    site = command("site", "turn finished reports into a static site without private data")
    site.add_argument("--reports", type=Path, default=Path("reports"), metavar="DIR")
    site.add_argument("--out", type=Path, default=Path("site"), metavar="DIR")
    command("data", "download what may be downloaded, and say how to get the rest")
    return top


def run_reproduce(args: argparse.Namespace) -> None:
    reproduce([case_named(name) for name in args.cases], args.profile, args.out, args.seed, args.scheduler, args.make)


def _case(args: argparse.Namespace, data: list[str], scale: str | None = None) -> Case:
    options = {name: getattr(args, name) for name in ("label", "time", "group", "drop", "split", "task", "tolerance")}
    first = Path(data[0]).resolve()
    name = first.stem if len(data) == 1 else first.parent.name
    return own_case(name, Path(), data=data, scale=scale or "standard", **options)


def _validator(args: argparse.Namespace, folder: Path) -> "Validator":
    case = _case(args, args.data, args.scale or ("none" if args.model else None))
    calibration = args.calibration and _case(args, args.calibration)
    if not (0 < args.miss_rate < 1 and 0 < args.confidence < 1) or args.rate == 1:
        raise InputError("--miss-rate and --confidence lie strictly between 0 and 1, and --rate below 1.")
    from nirvana import saving
    from nirvana.fitting import fit_validator

    saving.check_destination(folder)
    model = args.model and saving.open_model(args.model)
    settings = {name: getattr(args, name) for name in ("miss_rate", "confidence", "rate", "seed")}
    return fit_validator(case, PROFILES[args.profile], say, model, calibration, args.classes, **settings)


def _keep(validator: "Validator", folder: Path) -> None:
    validator.save(folder)
    print(validator.report())
    say(f"Saved the validator in {folder}. It holds rows of your data.")


def run_fit(args: argparse.Namespace) -> None:
    _keep(_validator(args, args.out), args.out)


def run_study(args: argparse.Namespace) -> None:
    os.environ.setdefault("NIRVANA_CACHE", str(args.out.resolve() / ".cache"))  # a user's data stays where they put it
    validator = _validator(args, args.out / "validator")
    if args.model:
        say("The notebooks need a network for each split, so they train the paper's. Your model is the validator's.")
    reproduce(
        [_case(args, args.data, None if args.model else args.scale)],
        args.profile,
        args.out,
        args.seed,
        args.scheduler,
        rate=args.rate,
    )
    _keep(validator, args.out / "validator")


def run_check(args: argparse.Namespace) -> int:
    if not args.data.exists():
        raise InputError(f"There is no file or folder {args.data}.")
    from nirvana.checking import check_file
    from nirvana.validator import load

    flagged = check_file(load(args.validator), args.data, sys.stdout.buffer, args.sort, say)
    if flagged > args.fail_above:
        say(f"That is above the limit of {args.fail_above:.1%}.")
    return GATE_FAILED * (flagged > args.fail_above)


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


def main(argv: list[str] | None = None) -> int:
    make_repeatable()
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    try:
        args = parser().parse_args(argv)
        return args.run(args) or 0
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # not 0, or a gate that was never reached would pass
    except (InputError, NotebookFailed, OSError) as error:
        say(f"nirvana: {' '.join(str(error).split())}")
        return 1
    except KeyboardInterrupt:
        say("nirvana: stopped. The same command goes on from here.")
        return 130
