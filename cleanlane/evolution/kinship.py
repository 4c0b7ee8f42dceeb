"""Telling a batch with a changed schema from one of another stream."""

from collections.abc import Sequence

from cleanlane.errors import ForeignError, quoted
from cleanlane.tables.schema import Schema
from cleanlane.workspace.versions import Change


def own_columns(schema: Schema) -> list[str]:
    """Those of which a batch must have one, unless it has one that was added since."""
    return [column.name for column in (schema.numbers if schema.measurements else schema.cleanable or schema.columns)]


def foreign(schema: Schema, sent: Sequence[str]) -> ForeignError:
    """The error for a batch of some other stream."""

    def listed(names: Sequence[str]) -> str:
        return ", ".join(quoted(name, 30) for name in names[:5]) + (", ..." if len(names) > 5 else "")

    return ForeignError(
        f"it has none of this stream's measurements ({listed(own_columns(schema))}), by name or by values; "
        f"its columns are {listed(sent) or 'none'}. Check the names and the stream, or tune a stream for it."
    )


def check_kinship(schema: Schema, sent: Sequence[str], named: set[str], renames: list[Change], strangers: int) -> None:
    """Without a measurement by name, most columns must be recognised; or beside a known one, all that have gone."""
    own, sure = set(own_columns(schema)), {change.old for change in renames if not change.is_doubtful}
    is_named = bool(named & own or named - set(schema.names))
    is_recognised = bool(sure & own) and 2 * len(sure) >= strangers
    if not (is_named or is_recognised or ((named or sure) and own <= {change.old for change in renames})):
        raise foreign(schema, sent)
