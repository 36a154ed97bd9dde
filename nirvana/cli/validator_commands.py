"""The commands that make and use a validator."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from nirvana.data.cases import CHOICES, Case, own_case
from nirvana.errors import InputError
from nirvana.publish.runner import say
from nirvana.study.profiles import PROFILES

if TYPE_CHECKING:
    from nirvana.validator.validator import Validator

from typing import Any

from nirvana.cli.arguments import add_command, add_profile_and_seed, share

GATE_FAILED = 3


def add_fit_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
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
    add("--tolerance", type=float, help="a regression is wrong if off by more (default: the model's standard error)")
    add("--miss-rate", type=share, default=0.1, help="the share of errors that may go unflagged (default: 0.1)")
    add("--confidence", type=share, default=0.9, help="of that promise (default: 0.9)")
    add("--rate", type=share, help="dropout rate (default: 0.1, or your model's own)")
    add = command.add_argument_group("your own model").add_argument
    add("--model", type=Path, metavar="FILE", help="a .keras or .h5 file")
    add("--calibration", nargs="+", metavar="DATA", help="labelled rows that the model never saw")
    add("--scale", choices=CHOICES["scale"], help="how its inputs are scaled (default: none)")
    add("--classes", nargs="+", default=[], metavar="NAME", help="its outputs in order (default: sorted)")
    add_profile_and_seed(command)


def add_commands(commands: Any) -> None:
    add_fit_options(add_command(commands, "fit", "fit a validator on your data", run_fit))
    check = add_command(commands, "check", "print each row of DATA with its prediction and flag, as CSV", run_check)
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


def case_from(args: argparse.Namespace, data: list[str], scale: str | None = None) -> Case:
    options = {name: getattr(args, name) for name in ("label", "time", "group", "drop", "split", "task", "tolerance")}
    first = Path(data[0]).resolve()
    name = first.stem if len(data) == 1 else first.parent.name
    return own_case(name, Path(), data=data, scale=scale or "standard", **options)


def validator_from(args: argparse.Namespace, folder: Path) -> "Validator":
    case = case_from(args, args.data, args.scale or ("none" if args.model else None))
    calibration = args.calibration and case_from(args, args.calibration)
    if not (0 < args.miss_rate < 1 and 0 < args.confidence < 1) or args.rate == 1:
        raise InputError("--miss-rate and --confidence lie strictly between 0 and 1, and --rate below 1.")
    from nirvana.cli.fitting import fit_validator
    from nirvana.validator import saving

    saving.check_destination(folder)
    model = args.model and saving.open_model(args.model)
    settings = {name: getattr(args, name) for name in ("miss_rate", "confidence", "rate", "seed")}
    return fit_validator(case, PROFILES[args.profile], say, model, calibration, args.classes, **settings)


def save_and_describe(validator: "Validator", folder: Path) -> None:
    validator.save(folder)
    print(validator.report())
    say(f"Saved the validator in {folder}. It holds rows of your data.")


def run_fit(args: argparse.Namespace) -> None:
    save_and_describe(validator_from(args, args.out), args.out)


def run_check(args: argparse.Namespace) -> int:
    if not args.data.exists():
        raise InputError(f"There is no file or folder {args.data}.")
    from nirvana.cli.checking import check_file
    from nirvana.validator.validator import load

    flagged = check_file(load(args.validator), args.data, sys.stdout.buffer, args.sort, say)
    if flagged > args.fail_above:
        say(f"That is above the limit of {args.fail_above:.1%}.")
    return GATE_FAILED * (flagged > args.fail_above)
