"""The commands that make and use a validator, `fit`, `check` and `update`, and their options."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from nirvana_core.data.sources import CHOICES, Source
from nirvana_core.errors import InputError, described, say
from nirvana_core.validator import folder as validator_folder

if TYPE_CHECKING:
    from nirvana_core.validator.validator import Validator

GATE_FAILED = 3
SMOKE_CAVEAT = "This validator comes from a smoke run, which only tries the machinery. Fit it again before you use it."
# For each --profile, the most epochs of training and the passes of Monte Carlo dropout.
EFFORTS = {
    "smoke": {"epochs": 3, "passes": 10},
    "default": {"epochs": 100, "passes": 100},
    "paper": {"epochs": 500, "passes": 100},
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        return super().parse_args(_with_one_miss_rate_each(sys.argv[1:] if args is None else args), namespace)


def _with_one_miss_rate_each(words: Sequence[str]) -> list[str]:
    """argparse would take the paths after a list of rates for more rates.

    >>> _with_one_miss_rate_each(["--miss-rate", "10%", "fault=0.02", "plant.csv"])
    ['--miss-rate', '10%', '--miss-rate', 'fault=0.02', 'plant.csv']
    """
    result: list[str] = []
    for word in words:
        if result[-2:-1] == ["--miss-rate"] and re.fullmatch(r"(?!--)(.+=[\d.]+%?|\d*\.\d+|[\d.]+%)", word):
            result.append("--miss-rate")
        result.append(word)
    return result


def share(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to 1, such as 0.1 or 10%")
    return value


def rate(text: str) -> float:
    if share(text) in (0, 1):
        raise argparse.ArgumentTypeError(f"{text} is not a share strictly between 0 and 1, such as 0.1 or 10%")
    return share(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 10_000:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 9999")
    return int(text)


def add_command(commands: Any, name: str, purpose: str, run: Callable[..., int | None]) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=purpose, description=purpose)
    command.set_defaults(run=run)
    return command


def add_profile_and_seed(command: argparse.ArgumentParser) -> None:
    command.add_argument("--profile", choices=EFFORTS, default="default")
    command.add_argument("--seed", type=seed, metavar="N", help="default: 0, or what a notebook was saved with")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


class _MissRate(argparse.Action):
    """Takes `0.1`, which goes to `miss_rate`, or `fault=0.02`, which goes to `class_miss_rates`."""

    def __call__(self, parser: Any, namespace: Any, word: Any, option_string: str | None = None) -> None:
        name, equals, number = word.rpartition("=")
        try:
            value = rate(number)
        except ValueError, argparse.ArgumentTypeError:
            parser.error(f"--miss-rate: {word} is not a share between 0 and 1, such as 0.1, 10% or fault=0.02")
        if equals:
            namespace.class_miss_rates = {**namespace.class_miss_rates, name: value}
        else:
            namespace.miss_rate = value


def _add_aims(command: argparse.ArgumentParser, default: float | None) -> Callable[..., Any]:
    """--miss-rate and --error-rate. Gives the function that adds another option which excludes them."""
    command.set_defaults(class_miss_rates={})
    add = command.add_mutually_exclusive_group().add_argument
    about = f"the share of errors that may go unflagged (default: {default or 'as fitted'}); by class: 0.1 fault=0.02"
    add("--miss-rate", action=_MissRate, default=default, metavar="[CLASS=]SHARE", help=about)
    add("--error-rate", type=rate, metavar="SHARE", help="the share of the unflagged rows that may be wrong")
    return add


def add_fit_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    about_data = "tables (CSV, TSV, zip, Excel, Parquet), a folder of images by class, or a LIDAR folder"
    add("data", nargs="+", metavar="DATA", help=about_data)
    add("--label", metavar="COL", help="the column to predict (tables only)")
    add("--out", type=user_path, required=True, metavar="DIR", help="the folder to write")
    add("--replace", action="store_true", help="replace a validator there even if it has learnt from updates")
    add("--time", metavar="COL", help="split by this time (default: a column of timestamps, if any)")
    add("--group", metavar="COL", help="with --time, each row's machine; alone, groups that stay whole in the split")
    about_split = "time: the rows are in time order; random: they are independent"
    add("--split", choices=CHOICES["split"], default="auto", help=about_split)
    add("--drop", nargs="+", action="extend", default=[], metavar="COL", help="columns that are not inputs")
    add("--keep", nargs="+", action="extend", default=[], metavar="COL", help="inputs that would be left out")
    add("--task", choices=CHOICES["task"][1:], help="default: text, or at most 20 whole numbers, are classes")
    add("--tolerance", type=float, help="a regression is wrong if off by more (default: the model's standard error)")
    _add_aims(command, default=0.1)
    add("--confidence", type=share, default=0.9, help="of a guarantee (default: 0.9)")
    add("--network", action="store_true", help="on a table, train a network with dropout in place of boosted trees")
    add("--rate", type=share, help="a network's dropout rate (default: 0.1, or your model's own)")
    add = command.add_argument_group("your own model").add_argument
    add("--model", type=user_path, metavar="FILE", help="a .keras or .h5 file")
    add("--predictions", metavar="COL", help="in place of a model, the column that holds another system's predictions")
    add("--calibration", nargs="+", metavar="DATA", help="labelled rows that the model never saw")
    add("--scale", choices=CHOICES["scale"], help="how its inputs are scaled (default: none)")
    add("--classes", nargs="+", default=[], metavar="NAME", help="its outputs in order (default: sorted)")
    add_profile_and_seed(command)


def add_commands(commands: Any) -> None:
    add_fit_options(add_command(commands, "fit", "fit a validator on your data", run_fit))

    check = add_command(commands, "check", "print each row of DATA with its prediction and flag, as CSV", run_check)
    check.add_argument("validator", type=user_path, metavar="DIR", help="the validator's folder")
    about_data = "a table, a folder of images or LIDAR sweeps, or - for CSV lines from standard input as they come"
    check.add_argument("data", metavar="DATA", help=about_data)
    check.add_argument("--sort", action="store_true", help="the most suspect rows first")
    about_budget = "flag this share of the rows: stuck and unreadable ones in any case, and then the most suspect"
    _add_aims(check, default=None)("--flag-share", type=rate, metavar="SHARE", help=about_budget)
    about_history = "go on from the earlier rows that this file remembers, and keep it up to date"
    check.add_argument("--history", type=user_path, metavar="FILE", help=about_history)
    about_gate = f"exit with {GATE_FAILED} if"
    check.add_argument("--fail-above", type=share, default=1, metavar="SHARE", help=f"{about_gate} more are flagged")
    check.add_argument("--fail-on-drift", action="store_true", help=f"{about_gate} the rows drifted or a sensor stuck")

    update = add_command(commands, "update", "let a validator learn from labels that have arrived", run_update)
    update.add_argument("validator", type=user_path, metavar="DIR", help="the validator's folder, which is rewritten")
    update.add_argument(
        "data", nargs="+", type=user_path, metavar="DATA", help="labelled rows, at best check's own output"
    )
    answer = update.add_mutually_exclusive_group().add_argument
    about_rows = "rows that only look like ones that were learnt are"
    answer("--same-rows", dest="are_same", action="store_const", const=True, help=f"{about_rows} passed over")
    answer("--new-rows", dest="are_same", action="store_const", const=False, help=f"{about_rows} new events")


def source_from(
    args: argparse.Namespace, data: list[str], scale: str | None = None, with_predictions: bool = False
) -> Source:
    """Unless `with_predictions`, a column of predictions is dropped, so that no network learns from it."""
    names = ("label", "time", "group", "drop", "keep", "split", "task", "tolerance")
    options = {name: getattr(args, name) for name in names}
    if args.predictions and not with_predictions:
        options["drop"] = [*args.drop, args.predictions]
    return Source(data=data, scale=scale or "standard", **options).found_in(Path())


def validator_from(args: argparse.Namespace, folder: Path) -> Validator:
    """A calibrated validator. Mistakes in the options, and in `folder` as a place to save it, are found first."""
    source = source_from(args, args.data, args.scale or ("none" if args.model else None), with_predictions=True)
    calibration = args.calibration and source_from(args, args.calibration, with_predictions=True)
    if not 0 < args.confidence < 1 or args.rate == 1:
        raise InputError("--confidence lies strictly between 0 and 1, and --rate below 1.")
    if args.predictions and (args.model or source.kind != "table"):
        raise InputError(
            "--predictions names a column of a table, in place of a model. Leave out --model, or give a table."
        )
    if args.network and (args.model or args.predictions):
        raise InputError("--network trains a model. Leave it out, or leave out --model and --predictions.")
    validator_folder.check_destination(folder)
    if not args.replace:
        validator_folder.refuse_to_discard(folder, known={})
    from nirvana_core.commands.fitting import fit_validator

    model = None
    if args.model:
        from nirvana_core.models.files import open_model

        model = open_model(args.model)
    miss_rate = {None: args.miss_rate, **args.class_miss_rates} if args.class_miss_rates else args.miss_rate
    settings = {"miss_rate": miss_rate, "confidence": args.confidence, "rate": args.rate, "seed": args.seed or 0}
    settings |= EFFORTS[args.profile] | {"error_rate": args.error_rate}
    if source.kind == "table" and not args.network:
        settings["epochs"] = None
        if args.rate is not None and model is None:
            say("--rate is for a network's dropout, and the validator has none. --network trains one.")
    validator = fit_validator(source, model, args.predictions, calibration, args.classes, **settings)
    validator.about_ = replace(validator.about_, caveat=SMOKE_CAVEAT if args.profile == "smoke" else "")
    return validator


def save_and_describe(validator: Validator, folder: Path, may_replace: bool) -> None:
    validator.save(folder, may_replace)
    print(validator.report())
    say(f"Saved the validator in {folder}. It holds rows of your data. Its report is {folder / validator_folder.PAGE}.")


def run_fit(args: argparse.Namespace) -> None:
    save_and_describe(validator_from(args, args.out), args.out, args.replace)


def _require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")


def run_check(args: argparse.Namespace) -> int:
    is_stream = args.data == "-"
    if is_stream and (args.sort or args.flag_share):
        raise InputError("--sort and --flag-share need all rows at once, so they cannot serve a stream. Give a file.")
    if not is_stream:
        _require(user_path(args.data))
    folder = validator_folder.locate(args.validator)
    from nirvana_core.commands.checking import check_file, check_stream
    from nirvana_core.validator.opening import load

    validator = load(folder)
    miss_rates = args.class_miss_rates if args.miss_rate is None else {None: args.miss_rate, **args.class_miss_rates}
    if miss_rates or args.flag_share or args.error_rate:
        validator = validator.with_threshold(miss_rates or None, args.flag_share, args.error_rate)
        say(str(validator.promise_))
    if is_stream:
        findings = check_stream(validator, sys.stdin.fileno(), sys.stdout.buffer, args.history)
    else:
        findings = check_file(validator, user_path(args.data), sys.stdout.buffer, args.sort, args.history)
    if findings.flagged > args.fail_above:
        say(f"The share flagged is above the limit of {args.fail_above:.1%}.")
        return GATE_FAILED
    return GATE_FAILED if args.fail_on_drift and findings.drift else 0


def run_update(args: argparse.Namespace) -> None:
    for path in args.data:
        _require(path)
    folder = validator_folder.locate(args.validator)
    validator_folder.check_destination(folder)
    from nirvana_core.commands.updating import update_from_files
    from nirvana_core.validator.opening import load

    with validator_folder.updating(folder):
        validator = load(folder)
        try:
            if update_from_files(validator, args.data, args.are_same):
                validator.save(folder)
                say(f"Saved the validator in {folder}. Its report is {folder / validator_folder.PAGE}.")
        except (InputError, OSError) as error:
            raise InputError(f"{described(error)} Nothing was saved, so {folder} is as it was.") from error
    print(validator.promise_)
