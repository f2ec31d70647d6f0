"""The commands for getting started."""

import os
from pathlib import Path
from typing import Annotated

import typer

from farm.cli import output
from farm.cli.arguments import DEFAULT_MATRIX, ConfigPath, MatrixPath
from farm.cli.output import AsJson, print_json, print_table, say
from farm.config.matrix.starter import starter
from farm.config.schemas import MODELS, schema_text
from farm.config.settings import load_settings
from farm.errors import InputError, did_you_mean
from farm.files import write_atomically
from farm.images.catalog import Catalog
from farm.operations.doctor import examine
from farm.platforms import USUAL_TARGET


def init(
    matrix: MatrixPath = DEFAULT_MATRIX,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    if matrix.exists() and not force:
        raise InputError(f"{matrix} exists already.", "Edit it, name another with --matrix, or add --force.")
    base = matrix.absolute().parent
    image = Catalog(base).locked(USUAL_TARGET.system.name, USUAL_TARGET.name)
    source = Path(os.path.relpath(Path.cwd(), base)).as_posix()
    write_atomically(matrix, starter(Path.cwd(), source, list(image.pythons) if image else ["3.12"]).encode())
    say(f"Wrote {matrix}. Look it over, then run: farm submit --matrix {matrix}")


def doctor(config: ConfigPath = None, as_json: AsJson = False) -> None:
    settings = load_settings(config)
    with output.showing_progress():
        findings = list(examine(settings))
    if as_json:
        print_json({"checks": [{"name": f.name, "ok": f.ok, "detail": f.detail} for f in findings]})
    else:
        print_table(
            ("check", "result", ""), [(f.name, "ok" if f.ok else "FAILED", f.detail) for f in findings]
        )
    raise typer.Exit(max(finding.exit_code for finding in findings))


def schema(file: Annotated[str, typer.Argument(help="matrix, config, lock or image.")]) -> None:
    if file not in MODELS:
        raise InputError(f"There is no schema {file!r}.", did_you_mean(file, MODELS))
    say(schema_text(file))
