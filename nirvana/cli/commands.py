"""The `nirvana` command. Heavy libraries are imported only by the command that needs them."""

import os
import sys
import warnings

from nirvana.cli import report_commands, validator_commands
from nirvana.cli.arguments import Parser
from nirvana.environment import make_repeatable
from nirvana.errors import InputError, described
from nirvana.publish.terminal import say


def parser() -> Parser:
    top = Parser(
        prog="nirvana", description="Test two papers on Monte Carlo dropout, and find the predictions not to trust."
    )
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")
    report_commands.add_commands(commands)
    validator_commands.add_commands(commands)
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
    except KeyboardInterrupt:
        say("nirvana: stopped. Run the same command to go on.")
        return 130
