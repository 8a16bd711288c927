"""Parquet files that other tools wrote, as plain Arrow data."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rleval.datasets import limits
from rleval.errors import InputError, explain

_FAILURES = (pa.ArrowException, OSError, ValueError)


def column_names(path: Path) -> list[str]:
    try:
        return list(pq.read_schema(path).names)
    except _FAILURES as error:
        raise _damaged(path, error) from error


def read(path: Path) -> Any:
    try:
        with pq.ParquetFile(path) as file:
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                for column in map(group.column, range(group.num_columns)):
                    if max(column.total_uncompressed_size, column.num_values) > limits.COLUMN_BYTES:
                        raise InputError(
                            f"{path}: the column {column.path_in_schema} expands to more than "
                            f"{limits.COLUMN_BYTES:,} bytes in one row group. Write smaller row groups."
                        )
            table = file.read()
        table.validate(full=True)
        return table.cast(pa.schema(map(_plain, table.schema), table.schema.metadata))
    except _FAILURES as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is cut off, damaged or not a Parquet file: {explain(error)}")


def _plain(field: Any) -> Any:
    """Once Ray is imported, its extension types would unpickle cells. This is the field as without Ray."""
    kind = field.type
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("ray."):
        notes = {
            "ARROW:extension:name": kind.extension_name,
            "ARROW:extension:metadata": kind.__arrow_ext_serialize__(),
        }
        return pa.field(field.name, kind.storage_type, metadata=notes)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_plain, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type(
            (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_plain(kind.value_field))
        )
    return field


def cells(column: Any) -> list[Any]:
    """As Python's values, with a dict for each map."""

    def plain(value: Any, kind: Any) -> Any:
        if value is None or "map<" not in str(kind):
            return value
        if pa.types.is_map(kind):
            return {key: plain(part, kind.item_type) for key, part in value}
        if pa.types.is_struct(kind):
            return {field.name: plain(value[field.name], field.type) for field in kind}
        return [plain(part, kind.value_type) for part in value] if hasattr(kind, "value_type") else value

    values: list[Any] = column.to_pylist()
    return [plain(value, column.type) for value in values] if "map<" in str(column.type) else values
