"""scxctl slurm"""

from pathlib import Path

import click

from pyctl.deploy import slurm
from pyctl.output import json_option, print_json, warn
from scx_policies.text import printable


@click.group("slurm")
def command() -> None:
    """Boost only the Slurm jobs that have `scx-boost` in their comment or features.

    \b
    Example:
      sudo scxctl slurm install
      sbatch --comment=scx-boost train.sh
    """


@command.command()
@click.argument("policy", default="trainer-boost")
@click.option(
    "--hook",
    type=click.Path(path_type=Path, dir_okay=False),
    default=slurm.HOOK,
    show_default=True,
    help="Where to write the script.",
)
@json_option
def install(policy: str, hook: Path, as_json: bool) -> None:
    """Write the prolog and epilog script, and print the lines for slurm.conf.

    \b
    Example:
      sudo scxctl slurm install trainer-boost
    """
    lines = slurm.install(policy, hook)
    if as_json:
        print_json({"hook": hook.absolute(), "slurm_conf": lines, "opt_in": slurm.OPT_IN})
        return
    click.echo("Once every node has this script, add to slurm.conf and run `scontrol reconfigure`:")
    click.echo("\n".join(f"  {printable(line)}" for line in lines))
    click.echo(f"A job opts in with --comment={slurm.OPT_IN}.")


@command.command()
@click.argument("policy", default="trainer-boost")
@click.option("--wait-for", "job", metavar="JOB", type=int, help="Wait until this job has started.")
@json_option
def sync(policy: str, job: int | None, as_json: bool) -> None:
    """Confine POLICY to the jobs that opted in. The hook runs this.

    \b
    Example:
      sudo scxctl slurm sync trainer-boost
    """
    if job is not None:
        slurm.wait_for(job)
    boosted = slurm.sync(policy)
    for warning in boosted.warnings:
        warn(warning)
    if as_json:
        print_json(boosted)
    elif boosted.policy:
        jobs = ", ".join(map(str, boosted.jobs))
        click.echo(f"{printable(boosted.policy)} boosts these jobs: {jobs}")
    else:
        click.echo("no job is boosted")
