"""Read a definition file, and report every mistake in it with its line and key."""

import re
import tomllib
from pathlib import Path

from pydantic import ValidationError

from farm.errors import InputError, did_you_mean
from farm.spec.image import ImageDefinition


def read_definition(path: Path) -> ImageDefinition:
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}.", "Make it a readable TOML file.") from error
    try:
        return ImageDefinition.model_validate(table)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = str(problem["loc"][0]) if problem["loc"] else ""
            found = re.search(rf"^[ \[]*{re.escape(key)}\b", text, re.MULTILINE)
            line = text.count("\n", 0, found.start()) + 1 if found else 1
            said = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                said = f"There is no such key. {did_you_mean(key, ImageDefinition.model_fields)}"
            problems.append(": ".join(filter(None, (f"{path}:{line}", key, said))))
        raise InputError("\n".join(problems)) from error
