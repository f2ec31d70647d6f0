"""`runner.pyz COMMAND ARGUMENTS`. Each command is a module with a `main`."""

import gc
import importlib
import os
import sys

from .places import Failure, Places


def main() -> None:
    # A short process spends much of its time importing, and a tenth of that looking for garbage.
    gc.set_threshold(100000)
    # The zip file lies in the job's folder. It must not stay on the path of a build backend.
    places = Places(os.path.dirname(os.path.dirname(os.path.abspath(sys.path.pop(0)))))
    command = importlib.import_module("." + sys.argv[1], __package__)
    try:
        sys.exit(command.main(places, sys.argv[2:]))
    except Failure as failure:
        places.leave_reason(str(failure))
        sys.exit(1)
