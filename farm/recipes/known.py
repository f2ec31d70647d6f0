"""The recipes by name."""

from farm.recipes import bazel, pep517, script, tensorflow
from farm.recipes.context import Recipe

RECIPES: dict[str, Recipe] = {"pep517": pep517, "bazel": bazel, "tensorflow": tensorflow, "script": script}
