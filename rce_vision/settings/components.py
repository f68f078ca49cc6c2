"""Loading of pluggable classes, and validation of their options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from rce_vision.errors import RceVisionError, format_validation_error, make_choice_error
from rce_vision.utils.imports import import_attribute

EntryPoint = str | Callable[..., Any]
"""A class, or a `module:Class` reference that is imported on first use."""


def load_class(entry_point: EntryPoint, base_class: type) -> Any:
    """Return the class that `entry_point` names, a concrete subclass of `base_class`."""
    loaded = import_attribute(entry_point) if isinstance(entry_point, str) else entry_point
    if not (isinstance(loaded, type) and issubclass(loaded, base_class)):
        raise RceVisionError(
            f"{entry_point!r} must be a subclass of {base_class.__module__}.{base_class.__name__}"
        )
    if missing := sorted(getattr(loaded, "__abstractmethods__", ())):
        raise RceVisionError(f"{loaded.__name__} must implement {', '.join(missing)}")
    return loaded


def validate_options(
    component_class: type, options: Mapping[str, Any], setting: str
) -> dict[str, Any]:
    """Check `options` against the keyword-only parameters of a class's constructor.

    Args:
        component_class: An encoder or objective class.
        options: The user's values.
        setting: The name of the setting that holds them, for error messages.

    Returns:
        The keyword arguments, converted to their annotated types.
    """
    fields: dict[str, Any] = {
        name: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in _get_keyword_only_parameters(component_class).items()
    }
    for name in options:
        if not fields:
            raise RceVisionError(f"{setting} has {name!r}, but {component_class.__name__} has none")
        if name not in fields:
            raise make_choice_error(f"{setting} key", name, fields)
    model = pydantic.create_model(setting, __module__=component_class.__module__, **fields)
    try:
        return dict(model.model_validate(options))
    except pydantic.ValidationError as error:
        raise RceVisionError(f"{setting}: {format_validation_error(error)}") from error


def _get_keyword_only_parameters(component_class: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(component_class).parameters
    return {
        name: parameter
        for name, parameter in parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
