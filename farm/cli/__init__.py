"""Arguments and wiring. This is the only package that prints errors or exits."""

import os
import sys
from contextlib import ExitStack
from gc import freeze, set_threshold

from farm.cli import output, terminal
from farm.cli.commands import app
from farm.errors import FarmError, InfrastructureError, InputError, describe

INTERRUPTED = 130


def main() -> None:
    # At the usual threshold, looking for garbage takes a tenth of a command's start.
    set_threshold(100_000)
    # Otherwise pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    terminal.outlive_readers()
    terminal.interrupt_on_hangup()
    # What lasts until the command's error has been told.
    held = ExitStack()
    try:
        app(prog_name="farm", obj=held)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except FarmError as error:
        _fail(error)
    except OSError as error:
        is_wrong_path = isinstance(error, IsADirectoryError | NotADirectoryError | FileExistsError)
        _fail((InputError if is_wrong_path else InfrastructureError)(describe(error)))
    except Exception as error:
        if os.environ.get("FARM_DEBUG"):
            raise
        _fail(InfrastructureError(describe(error), "FARM_DEBUG=1 shows the traceback."))
    finally:
        held.close()
        output.promise_json(False)
        # Spares the interpreter its last, long look for garbage.
        freeze()


def _fail(error: FarmError) -> None:
    output.print_error(error)
    sys.exit(error.exit_code)
