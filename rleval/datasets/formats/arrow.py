"""Parquet files that other tools wrote, as plain Arrow data."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rleval.datasets import limits
from rleval.errors import InputError, explain

_FAILURES = (pa.ArrowException, OSError, ValueError)
_BATCH_BYTES, _BATCH_ROWS = 2**23, 2**16


def column_names(path: Path) -> list[str]:
    try:
        return list(pq.read_schema(path).names)
    except _FAILURES as error:
        raise _damaged(path, error) from error


def pieces(path: Path) -> Iterator[Any]:
    """The file as small tables, none of them empty."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for group, leaf in product(range(file.num_row_groups), range(file.metadata.num_columns)):
                if _is_too_large(path, file, group, leaf):
                    raise InputError(
                        f"{path}: the column {file.schema.column(leaf).path} expands to more than "
                        f"{limits.COLUMN_BYTES:,} bytes in one row group. Write smaller row groups."
                    )
            for group in range(file.num_row_groups):
                size = _batch_rows(file.metadata.row_group(group))
                for batch in filter(len, file.iter_batches(size, [group], use_threads=False)):
                    table = pa.Table.from_batches([batch])
                    table.validate(full=True)
                    yield table.cast(pa.schema(map(_plain, table.schema), file.schema_arrow.metadata))
    except _FAILURES as error:
        raise _damaged(path, error) from error


def _batch_rows(group: Any) -> int:
    columns = map(group.column, range(group.num_columns))
    size = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in columns)
    return int(min(_BATCH_BYTES * group.num_rows // max(size, 1) + 1, _BATCH_ROWS))


def _is_too_large(path: Path, file: Any, group: int, leaf: int) -> bool:
    """Parquet stores a text once however often it repeats, so text is measured in that form, unexpanded."""
    column = file.metadata.row_group(group).column(leaf)
    count, size = column.num_values, column.total_uncompressed_size
    if max(size, count, count * file.schema.column(leaf).length) > limits.COLUMN_BYTES:
        return True
    if (
        column.physical_type != "BYTE_ARRAY"
        or not column.has_dictionary_page
        or count * size <= limits.COLUMN_BYTES
    ):
        return False
    if any(
        each.name == column.path_in_schema and pa.types.is_dictionary(each.type) for each in file.schema_arrow
    ):
        return False  # A categorical column is never expanded.
    with pq.ParquetFile(path, metadata=file.metadata, read_dictionary=[column.path_in_schema]) as coded:
        table = coded.read_row_group(group, columns=[column.path_in_schema])
    return sum(_text_bytes(chunk) for each in table.columns for chunk in each.chunks) > limits.COLUMN_BYTES


def _text_bytes(cells: Any) -> int:
    if isinstance(cells, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)
    if isinstance(cells, pa.StructArray):
        return sum(map(_text_bytes, cells.flatten()))
    return _text_bytes(cells.values) if hasattr(cells, "values") else int(cells.nbytes)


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
