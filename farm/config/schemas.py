"""JSON Schemas of the files, for editors."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from farm.config.image import ImageDefinition
from farm.config.lock import LockFile
from farm.config.matrix.tables import MatrixFile
from farm.config.settings import Config

MODELS: dict[str, type[BaseModel]] = {
    "matrix": MatrixFile,
    "config": Config,
    "lock": LockFile,
    "image": ImageDefinition,
}


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and the models' defaults are parsed values such as seconds."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """pydantic's own option for these docstrings reads them on import, which slows every command."""
        found, model = super().model_schema(schema), schema["cls"]
        for table in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
            for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(table)).body[0])):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found["properties"][name]["description"] = inspect.cleandoc(text)
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(name: str) -> str:
    schema = MODELS[name].model_json_schema(schema_generator=_ForToml)
    return json.dumps({"$schema": _ForToml.schema_dialect, **schema}, indent=2)
