"""The recipes by name."""

from farm.recipes import pep517, script
from farm.recipes.bazel import recipe as bazel
from farm.recipes.context import Recipe
from farm.recipes.tensorflow import recipe as tensorflow

RECIPES: dict[str, Recipe] = {"pep517": pep517, "bazel": bazel, "tensorflow": tensorflow, "script": script}
