"""Validates user-written data, such as settings, against a Pydantic model, and reports one mistake plainly."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from cleanlane.errors import WorkspaceError, quoted, suggest

Model = TypeVar("Model", bound=BaseModel)


class Section(BaseModel):
    """The base class of the Pydantic models for the tables of `cleanlane.toml`.

    An unknown key is an error, and no value is coerced to another type.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def validate(model: type[Model], data: object, place: object) -> Model:
    """Validate `data` against a Pydantic model, and return it as an instance of the model.

    If the data is invalid, raise a `WorkspaceError` that names one faulty field. The message begins with `place`, such
    as a file's name.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the more useful to hear of.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    path = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        cause = f"{path} is not a known key. {suggest(str(problem['loc'][-1]), _keys_at(model, problem['loc'][:-1]))}"
    elif problem["type"] == "missing":
        cause = f"{path} is missing. Add it."
    elif problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
        cause = f"{path}: {reason}" if path else reason
    else:
        cause = f"{path or 'its content'} cannot be {quoted(problem['input'])}. {problem['msg']}."
    raise WorkspaceError(f"{place}: {cause}")


def _keys_at(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
