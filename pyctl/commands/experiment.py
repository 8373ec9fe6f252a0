"""scxctl experiment: run, save and compare benchmark matrices."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from pyctl.bench import comparison, experiment
from pyctl.bench.plan import Plan
from pyctl.bench.render import print_comparison, print_report
from pyctl.commands.bench import (
    baselines_option,
    guest_of,
    mirror_option,
    plan_options,
    scenario_help,
)
from pyctl.output import json_option, print_json
from scx_policies.errors import ScxError

_BISECT_SKIP, _BISECT_ABORT = 125, 128
_FILE = click.Path(readable=False, path_type=Path)


def _share(ctx: click.Context, param: click.Parameter, value: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (percent := float(value.strip().removesuffix("%"))) < 100:
            return percent / 100
    raise click.BadParameter(f"{value!r} is not a percentage below 100; try 2 or 0.5%")


_threshold_option = click.option(
    "--threshold",
    default=f"{comparison.DEFAULT_THRESHOLD:.0%}",
    show_default=True,
    metavar="PERCENT",
    callback=_share,
    help="The largest loss of steps/s that is no regression.",
)


@click.group()
def command() -> None:
    """Run kernels, schedulers and scenarios in guests; save the figures and compare them.

    \b
    Example:
      scxctl experiment run -s mine.bpf.c -o good.json
      git bisect run scxctl experiment repeat good.json --bisect
    """


@command.command(epilog=scenario_help())
@baselines_option("limit,default")
@plan_options
@click.option("--kernel", "kernels", multiple=True,
              help="A series such as 6.18, an image, a .deb or a tree. May repeat.")  # fmt: skip
@click.option("-o", "--output", type=_FILE, required=True, help="Where to save the experiment.")
@json_option
def run(
    plan: Plan,
    cpus: int | None,
    real_time: bool,
    append: str,
    mirror: str | None,
    kernels: tuple[str, ...],
    output: Path,
    as_json: bool,
) -> None:
    """Run every scenario under every scheduler on every kernel, and save the lot.

    \b
    Example:
      scxctl experiment run --kernel 6.18 --kernel 7.3 -s trainer-boost -s fair -o first.json
    """
    experiment.check_writable(output)
    done = experiment.run(plan, list(kernels or [""]), guest_of(cpus, real_time, append), mirror)
    experiment.save(done, output)
    if as_json:
        print_json(done)
    else:
        for index, each in enumerate(done.runs):
            click.echo("\n" * bool(index), nl=False)
            print_report(each.report)
    sys.exit(done.failed)


@command.command()
@click.argument("saved", type=_FILE)
@click.option("-o", "--output", type=_FILE, help="Save the new run too.")
@click.option("--as-saved", is_flag=True, help="Use the saved schedulers and kernel releases.")
@click.option("--bisect", is_flag=True, help="Exit 125 (skip) if this revision cannot be run.")
@_threshold_option
@mirror_option
@json_option
def repeat(
    saved: Path,
    output: Path | None,
    as_saved: bool,
    bisect: bool,
    threshold: float,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Run a saved experiment again on today's files, and exit 1 on a regression.

    \b
    Example:
      scxctl experiment repeat first.json -o second.json
    """
    with _failing_with(_BISECT_ABORT, bisect):
        old = experiment.read(saved)
        if output:
            experiment.check_writable(output)
    with _failing_with(_BISECT_SKIP, bisect):
        new = experiment.repeat(old, as_saved, mirror)
    with _failing_with(_BISECT_ABORT, bisect):
        if output:
            experiment.save(new, output)
        judged = comparison.compare(old, new, threshold)
    _conclude(judged, as_json)


@command.command()
@click.argument("old", type=_FILE)
@click.argument("new", type=_FILE)
@_threshold_option
@json_option
def compare(old: Path, new: Path, threshold: float, as_json: bool) -> None:
    """Compare two saved experiments, and exit 1 on a regression.

    \b
    Example:
      scxctl experiment compare first.json second.json --threshold 1%
    """
    _conclude(comparison.compare(experiment.read(old), experiment.read(new), threshold), as_json)


@contextlib.contextmanager
def _failing_with(status: int, bisect: bool) -> Iterator[None]:
    """git takes the usual statuses of failure, 1 and 2, to mean a bad revision."""
    try:
        yield
    except (ScxError, OSError) as error:
        if not bisect:
            raise
        failure = error if isinstance(error, ScxError) else ScxError(str(error))
        failure.exit_status = status
        raise failure from None


def _conclude(judged: comparison.Comparison, as_json: bool) -> None:
    if as_json:
        print_json(judged)
    else:
        print_comparison(judged)
    sys.exit(judged.regressed)
