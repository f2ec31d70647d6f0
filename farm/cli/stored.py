"""The store of a command's config, and a run of it as the command prints it."""

from pathlib import Path

from farm.cli.output import print_json, say
from farm.config.settings import Settings, load_settings
from farm.model.records import RunRecord
from farm.store import open_store
from farm.store.runs import Runs


def open_settings(config: Path | None) -> tuple[Settings, Runs]:
    settings = load_settings(config)
    return settings, Runs(open_store(settings.config.store, settings.base))


def find_run(runs: Runs, name: str, must_be_sure: bool = False) -> RunRecord:
    """The run that a user means. `must_be_sure` is for what cannot be undone."""
    if name != "latest":
        return runs.find(name)
    from farm.operations.latest import latest_run

    return latest_run(runs, Path.cwd(), must_be_sure)


def print_run(run: RunRecord, runs: Runs, as_json: bool) -> None:
    if as_json:
        print_json(run.model_dump(mode="json") | {"location": runs.location(run.run)})
    else:
        from farm.report.summary import summary

        say(summary(run, runs))
