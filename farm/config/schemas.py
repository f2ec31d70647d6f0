"""JSON Schemas of the files, for editors."""

import json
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

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(name: str) -> str:
    schema = MODELS[name].model_json_schema(schema_generator=_ForToml)
    return json.dumps({"$schema": _ForToml.schema_dialect, **schema}, indent=2)
