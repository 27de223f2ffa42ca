"""The `ganblot` command."""

import sys
import warnings

import typer

from ganblot_fast.cli.detect import detect
from ganblot_fast.cli.doctor import doctor
from ganblot_fast.cli.eval import evaluate
from ganblot_fast.cli.options import NAMED
from ganblot_fast.cli.prepare import prepare
from ganblot_fast.cli.run import run
from ganblot_fast.cli.study import study
from ganblot_fast.cli.synth import synth
from ganblot_fast.cli.train import train
from ganblot_fast.errors import InputError

app = typer.Typer(
    help="Synthetic Western blots for testing fraud detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (synth, prepare, train):
    app.command()(command)
app.command("eval", epilog=NAMED)(evaluate)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(doctor)
app.add_typer(detect, name="detect")
app.add_typer(study, name="study")


def main() -> None:
    warnings.filterwarnings("ignore", ".*decompression bomb")  # Pillow's, just before our own error
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except ModuleNotFoundError as error:
        if sys.argv[1] not in ("eval", "detect", "study"):
            raise
        sys.exit(f"error: {error.name} is missing; in the clone, run: pip install '.[eval]'")
