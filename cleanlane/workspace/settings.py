"""Defines a stream's settings in `cleanlane.toml`, applies them to its schema, and writes a schema back."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import AfterValidator, Field, model_validator

from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.faults import FAULT_WORDS
from cleanlane.io.cells.clocks import check_zone
from cleanlane.io.cells.numbers import DecimalMark
from cleanlane.io.cells.times import DateOrder
from cleanlane.io.table import spell
from cleanlane.pipeline.user_rules.handlers import handler_named
from cleanlane.schema.checks import Check
from cleanlane.schema.column import Column, Quality, SensorColumn
from cleanlane.schema.model import DEFAULT_MAX_FILL, Flags, Schema
from cleanlane.schema.quantities import NO_QUANTITY, catalogue
from cleanlane.stream_names import STATE_NAME
from cleanlane.validation import Section
from cleanlane.workspace.database_url import check_database_url

_OF_THE_SCHEMA = {"max_fill", "flag_only", "drop_duplicates", "insert_missing"}


def _check_fault(name: str) -> str:
    if name not in FAULT_WORDS[1:]:
        raise ValueError(f"no fault is named {quoted(name)}. {suggest(name, FAULT_WORDS[1:])}")
    return name


def _check_quantity(name: str) -> str:
    if name not in catalogue():
        raise ValueError(f"no quantity is named {quoted(name)}. {suggest(name, catalogue())}")
    return name


class QualitySettings(Section):
    """The `quality` setting, which names a column in which the data's source rates its own readings.

    `good` and `bad` list the codes in that column which stand for good and for bad readings.
    """

    column: str
    good: list[str | float] = Field(default_factory=list)
    bad: list[str | float] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_codes(self) -> Self:
        if not (self.good or self.bad):
            raise ValueError("it names no codes. Give good, bad or both.")
        return self

    @property
    def quality(self) -> Quality:
        """The setting as a `Quality` record, which is the form that a `Schema` holds."""
        return Quality(self.column, _as_texts(self.good), _as_texts(self.bad))


class SensorSettings(Section):
    """The settings in `cleanlane.toml` for one column of one particular sensor."""

    missing: list[float] = Field(default_factory=list)
    min: float | None = None
    max: float | None = None
    max_rate: float | None = Field(default=None, gt=0)
    ignore: list[Annotated[str, AfterValidator(_check_fault)]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max. Swap them.")
        return self


class ColumnSettings(SensorSettings):
    """The settings in `cleanlane.toml` for one column of a stream, across all its sensors."""

    allowed: list[str | float] = Field(default_factory=list)
    max_fill: int | None = Field(default=None, ge=0)
    clean: bool = True
    flag_only: bool | None = None
    on_change: bool = False
    unit: str | None = None
    quantity: Annotated[str, AfterValidator(_check_quantity)] | None = None
    quality: QualitySettings | None = None


class CheckSettings(Section):
    """One entry of a stream's `checks` setting: a rule for each row, and what to do with a row that breaks it.

    An entry may also be written as a plain string, which is then the rule.
    """

    rule: str
    otherwise: Literal["flag", "drop", "blank"] = "flag"
    column: str | None = None

    @model_validator(mode="after")
    def _names_its_cell(self) -> Self:
        if self.otherwise == "blank" and self.column is None:
            raise ValueError('it does not say which cell to blank. Add column = "NAME".')
        if self.otherwise == "drop" and self.column is not None:
            raise ValueError('only a whole row can be dropped. Remove column, or say "blank".')
        return self

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_rule(cls, given: object) -> object:
        return {"rule": given} if isinstance(given, str) else given

    @property
    def check(self) -> Check:
        """The setting as a `Check` record, which is the form that a `Schema` holds."""
        return Check(self.rule, self.otherwise == "drop", self.column, self.otherwise == "blank")


class StreamSettings(Section):
    """The settings of one stream, as its table `[streams.NAME]` in `cleanlane.toml` gives them."""

    state: str = Field(pattern=STATE_NAME)
    when: dict[str, str] = Field(default_factory=dict, max_length=1)  # the field that names its type of device
    date_order: DateOrder | None = None
    timezone: Annotated[str, AfterValidator(check_zone)] | None = None
    decimal: DecimalMark | None = None
    max_fill: int = Field(default=DEFAULT_MAX_FILL, ge=0)
    flag_only: bool = False
    flags: Flags = False
    python_flags: bool = True  # whether `flags` also holds for `Result.rows`
    drop_duplicates: bool = False
    bad_rows: Literal["refuse", "skip"] = "refuse"
    unique: list[str] = Field(default_factory=list)
    checks: list[CheckSettings] = Field(default_factory=list)
    handlers: list[str] = Field(default_factory=list)
    into: Annotated[str, AfterValidator(check_database_url)] | None = None  # the database that `serve` writes into
    keep_tunings: int = Field(default=5, ge=0, le=1000)
    names: Literal["sent", "workspace"] = "sent"
    max_versions: int = Field(default=32, ge=2, le=1000)
    refit_rows: int = Field(default=2000, ge=100, le=100_000)
    refit_seconds: float = Field(default=30, ge=0)
    insert_missing: bool = False
    quality: QualitySettings | None = None
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)
    sensors: dict[str, dict[str, SensorSettings]] = Field(default_factory=dict)  # by key, and then by column


def check_names(schema: Schema, added: Collection[str], entry: StreamSettings, place: str) -> None:
    """Raise `WorkspaceError` if a stream's settings name an unknown or unsuitable column, or an unknown handler.

    A handler is an installed plug-in that processes rows, and is named in the `handlers` setting. Malformed check
    rules, and text among the `allowed` values of a column of numbers, are refused too. `added` names the columns that
    first appeared after tuning, which count as known. `place` locates the settings in the error message.
    """
    cleanable = [*(column.name for column in schema.cleanable), *added]
    for name in entry.columns:
        if name not in cleanable:
            raise WorkspaceError(
                f"{place}.columns: {quoted(name)} is no column that is cleaned. {suggest(name, cleanable)}"
            )

    known = [*schema.names, *added]
    for name in entry.unique:
        if name not in known:
            raise WorkspaceError(f"{place}.unique: {quoted(name)} is no column. {suggest(name, known)}")

    for quality in (entry.quality, *(settings.quality for settings in entry.columns.values())):
        if quality and quality.column not in known:
            raise WorkspaceError(
                f"{place}: quality: {quoted(quality.column)} is no column. {suggest(quality.column, known)}"
            )

    numbers = [*(column.name for column in schema.numbers), *added]
    for key, columns in entry.sensors.items():
        for name in columns:
            if name not in numbers:
                cause = f"{quoted(name)} is no column of numbers"
                raise WorkspaceError(f"{place}.sensors.{quoted(key)}: {cause}. {suggest(name, numbers)}")
    for settings in entry.checks:
        try:
            _check_rule(settings.check, numbers)
        except InputError as error:
            raise WorkspaceError(f"{place}.checks: {error}") from None

    for handler in entry.handlers:
        try:
            handler_named(handler)
        except WorkspaceError as error:
            raise WorkspaceError(f"{place}.handlers: {error}") from None

    for column in schema.numbers:
        allowed = entry.columns[column.name].allowed if column.name in entry.columns else []
        if any(isinstance(value, str) for value in allowed):
            raise WorkspaceError(
                f"{place}.columns: {quoted(column.name)} holds numbers. Write `allowed` without quotes."
            )


def _check_rule(check: Check, numbers: list[str]) -> None:
    """Raise `InputError` if a check's rule is malformed, or names any column that is not in `numbers`."""
    for name in check.columns:
        if name not in numbers:
            raise InputError(
                f"in {quoted(check.rule)}, {quoted(name)} is no column of numbers. {suggest(name, numbers)}"
            )


def with_settings(schema: Schema, entry: StreamSettings, added: Collection[str] = ()) -> Schema:
    """Return a copy of a schema with the user's settings for the stream applied.

    `added` names the columns that first appeared after tuning. `cleanlane.toml` need not list those columns. Unless it
    says otherwise, they keep the missing-value codes, the unit and the `on_change` that were detected for them.
    """
    rating = {one.column for one in (entry.quality, *(own.quality for own in entry.columns.values())) if one}

    def with_own_settings(column: Column) -> Column:
        settings = entry.columns.get(column.name, ColumnSettings())
        own = settings.model_dump(exclude={"quality"})
        own |= {"missing": tuple(settings.missing), "allowed": _as_texts(settings.allowed)}
        own |= {"ignore": tuple(settings.ignore), "quantity": settings.quantity or column.quantity}
        if column.name in added:
            own |= {key: own[key] or getattr(column, key) for key in ("missing", "on_change", "unit")}
        if column.name in rating:
            own["clean"] = False
        elif quality := settings.quality or entry.quality:
            own["quality"] = quality.quality
        return replace(column, **own)

    time = schema.time and replace(schema.time, date_order=entry.date_order, zone=entry.timezone)
    own = entry.model_dump(include={"decimal", "flags", *_OF_THE_SCHEMA})
    own |= {"unique": tuple(entry.unique), "checks": tuple(settings.check for settings in entry.checks)}
    if schema.long:
        own["quantities"] = tuple(map(with_own_settings, schema.quantities))
    else:
        own["columns"] = tuple(map(with_own_settings, schema.columns))
    return replace(schema, time=time, sensors=_sensors(schema, entry), handlers=tuple(entry.handlers), **own)


def _sensors(schema: Schema, entry: StreamSettings) -> tuple[SensorColumn, ...]:
    """Return a `SensorColumn` for each column of one sensor that has its own entry in the schema or in the settings.

    Only the number of decimals is kept from the schema. The missing-value codes, the limits and the ignored faults come
    from the stream's `sensors` setting in `cleanlane.toml`.
    """
    found = {(own.key, own.column): SensorColumn(own.key, own.column, own.decimals) for own in schema.sensors}
    for key, columns in entry.sensors.items():
        for name, settings in columns.items():
            own = found.get((key, name), SensorColumn(key, name))
            found[key, name] = replace(
                own,
                missing=tuple(settings.missing),
                min=settings.min,
                max=settings.max,
                max_rate=settings.max_rate,
                ignore=tuple(settings.ignore),
            )
    return tuple(found.values())


def _as_texts(values: Iterable[str | float]) -> tuple[str, ...]:
    return tuple(spell(value) or "" for value in values)


def _with_codes(settings: Any, codes: Iterable[float]) -> None:
    """Add missing-value codes to the `missing` list of a TOML table, and keep the codes that the user wrote."""
    if every := sorted({*codes, *settings.get("missing", ())}):
        settings["missing"] = [int(code) if code == int(code) else float(code) for code in every]


def describe(entry: Any, schema: Schema) -> None:
    """Write a schema's options, such as its date order and its columns' limits, into the settings of its stream.

    `entry` is the stream's TOML table in `cleanlane.toml`, and is changed in place. Where the schema has no value or
    only the default, the setting stays as the user had it.
    """
    time = schema.time
    found = {"date_order": time and time.date_order, "timezone": time and time.zone, "decimal": schema.decimal}
    entry.update({key: value for key, value in found.items() if value})
    for key in sorted(_OF_THE_SCHEMA):
        if getattr(schema, key) != StreamSettings.model_fields[key].default:
            entry[key] = getattr(schema, key)
    if schema.unique:
        entry["unique"] = list(schema.unique)
    if schema.checks:
        entry["checks"] = list(map(_described_check, schema.checks))
    if schema.handlers:
        entry["handlers"] = list(schema.handlers)
    _describe_columns(entry.setdefault("columns", tomlkit.table()), schema, has_quality="quality" in entry)
    _describe_sensors(entry, schema)


def _described_check(check: Check) -> dict[str, str]:
    if check.column is None:
        return {"rule": check.rule, "otherwise": "drop" if check.drops else "flag"}
    return {"rule": check.rule, "otherwise": "blank" if check.blanks else "flag", "column": check.column}


def _describe_sensors(entry: Any, schema: Schema) -> None:
    """Write the schema's settings for single sensors into the `sensors` part of a stream's TOML table.

    A sensor's column is added only if it has missing-value codes, limits or ignored faults of its own. Entries for
    columns that the schema no longer has are removed.
    """
    for columns in entry.get("sensors", {}).values():
        for gone in set(columns) - schema.number_names:
            del columns[gone]
    for own in schema.sensors:
        limits = {key: value for key in ("min", "max", "max_rate") if (value := getattr(own, key)) is not None}
        limits |= {"ignore": list(own.ignore)} if own.ignore else {}
        if own.missing or limits:
            columns = entry.setdefault("sensors", tomlkit.table(is_super_table=True)).setdefault(
                own.key, tomlkit.table()
            )
            settings = columns.setdefault(own.column, tomlkit.inline_table())
            _with_codes(settings, own.missing)
            settings.update(limits)


def _describe_columns(columns: Any, schema: Schema, *, has_quality: bool) -> None:
    """Update a stream's `columns` table in TOML, so that it has one entry for each cleanable column.

    The user's codes for missing values are kept. `has_quality` says that the whole stream has a `quality` setting,
    which is then not repeated for each column.
    """
    for gone in set(columns) - {column.name for column in schema.cleanable}:
        del columns[gone]
    for column in schema.cleanable:
        if column.name not in columns:
            columns[column.name] = tomlkit.inline_table().comment(column.kind.value)
            if column.quantity not in (None, NO_QUANTITY):
                columns[column.name]["quantity"] = column.quantity
        settings = columns[column.name]
        _with_codes(settings, column.missing)
        if column.quality and not has_quality:
            settings["quality"] = {
                "column": column.quality.column,
                "good": column.quality.good,
                "bad": column.quality.bad,
            }
        if column.ignore:
            settings["ignore"] = list(column.ignore)
        if column.allowed:
            settings["allowed"] = [float(value) if column in schema.numbers else value for value in column.allowed]
        for key in ("min", "max", "max_rate", "max_fill", "clean", "flag_only", "on_change", "unit"):
            if getattr(column, key) != ColumnSettings.model_fields[key].default:
                settings[key] = getattr(column, key)
