"""The JSON Schema of a config, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rleval.config.dataset import DatasetConfig
from rleval.config.pipeline import STAGES, Config


class _WithShorthands(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        if "description" in described:  # An example in Python is of no use in a YAML file.
            described["description"] = described["description"].partition("\n\nExample:")[0]
        if getattr(schema["cls"], "shorthand", None):
            described["type"] = ["object", "string", *(["array"] if schema["cls"] is DatasetConfig else [])]
        return described


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_WithShorthands)
    for stage in STAGES:
        schema["properties"][stage]["anyOf"].append({"type": "boolean"})
        schema["properties"][stage]["default"] = False
    schema["properties"]["notify"]["type"] = ["array", "object", "string", "boolean"]
    schema["properties"]["suite"]["anyOf"] += [
        {"type": "boolean"},
        {"type": "array", "items": {"type": "string"}},
    ]
    return {"$schema": GenerateJsonSchema.schema_dialect} | schema
