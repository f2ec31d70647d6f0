"""The commands that take up a run which has been started."""

from typing import TYPE_CHECKING

import typer

from farm.cli import output
from farm.cli.announce import Junit, Markdown, announcing
from farm.cli.arguments import ConfigPath, MaxCost, RunName
from farm.cli.ending import conclude, store_report
from farm.cli.output import AsJson
from farm.cli.stored import find_run, open_settings, print_run
from farm.errors import InfrastructureError

if TYPE_CHECKING:
    from farm.model.records import RunRecord
    from farm.store.runs import Runs


app = typer.Typer()


@app.command()
def resume(
    run: RunName,
    max_cost: MaxCost = None,
    junit: Junit = None,
    markdown: Markdown = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Adopt the builds of a run that lost its controller, and finish the run."""
    from farm.execution import resume as running
    from farm.execution.verification.verify import awaiting_verdict
    from farm.report.watch import Watch

    settings, runs = open_settings(config)
    with announcing(settings, runs, junit, markdown) as announce:
        named = find_run(runs, run)
        controlled = _run_to_control(named, runs, to_judge=True)
        with output.showing_progress():
            record = running.resume(controlled, settings, runs, Watch(runs), max_cost=max_cost)
        conclude(record, settings, runs, announce, as_json, is_gate=bool(awaiting_verdict(named)))


@app.command()
def cancel(run: RunName, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Stop a run from anywhere, and wait until its machines are gone."""
    from farm.execution import resume as running

    settings, runs = open_settings(config)
    before = _run_to_control(find_run(runs, run), runs)
    with output.showing_progress():
        record = running.cancel(before, settings, runs)
    if record.ended != before.ended and not record.verifies:
        store_report(record, runs)
    print_run(record, runs, as_json)
    if left := [machine.name for machine in record.unreleased]:
        raise InfrastructureError(
            f"{', '.join(left)} may still exist.", "Mend the cause above and cancel again."
        )


def _run_to_control(record: "RunRecord", runs: "Runs", to_judge: bool = False) -> "RunRecord":
    """The run, or else a verification of it that has work or machines left, or verdicts to give."""
    from farm.execution.verification.verify import is_unjudged

    for other in runs.verifications(record.run):
        if not other.is_over or (to_judge and is_unjudged(other, record)):
            return other
    return record
