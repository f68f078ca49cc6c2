"""Command-line options that are derived from the settings schema.

Values stay strings, which the schema converts, so a flag means the same as its YAML key.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_args

import click

from rce_vision.cli.parsing import SectionOption, normalize_name
from rce_vision.envs.registry import ObservationType
from rce_vision.settings.loading import read_packaged_config
from rce_vision.settings.schema import SECTIONS, Config, ExampleSetName

_TYPE_METAVARS = {
    "array": "NAMES",
    "boolean": "true|false",
    "integer": "INTEGER",
    "null": "none",
    "number": "FLOAT",
    "object": "MAPPING",
    "string": "TEXT",
}


def add_setting_options[Function: Callable[..., None]](
    names: Collection[str], observation_type: ObservationType = "pixels", *, multiple: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that adds one option for each setting, grouped by its section.

    Args:
        names: The settings. The command receives each as a keyword argument, which it passes
            through `drop_unset`.
        observation_type: Selects the defaults that `--help` shows.
        multiple: Whether each option takes several values, as example sets always do.
    """
    defaults = {
        **read_packaged_config("default"),
        **(read_packaged_config("state") if observation_type == "state" else {}),
    }

    def decorate(function: Function) -> Function:
        for section in reversed(SECTIONS):  # Click lists the last applied decorator first.
            for name, field in reversed(section.model_fields.items()):
                if name not in names:
                    continue
                default = _format_default(defaults.get(name, field.default))
                is_example_set = name in get_args(ExampleSetName)
                is_multiple = multiple or is_example_set
                metavar = (
                    "PATH" if is_example_set else _format_metavar(_get_property_schemas()[name])
                )
                function = click.option(
                    f"--{normalize_name(name)}",
                    cls=SectionOption,
                    section=inspect.cleandoc(section.__doc__ or "").partition("\n")[0],
                    multiple=is_multiple,
                    metavar=metavar + "..." * is_multiple,
                    help=f"{field.description}  [default: {default}]",
                )(function)
        return function

    return decorate


def drop_unset(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the options that were given, so that the others leave `--config` in effect."""
    return {name: value for name, value in options.items() if value not in (None, ())}


@functools.cache
def _get_property_schemas() -> Mapping[str, Any]:
    return dict(Config.model_json_schema()["properties"])


def _format_metavar(schema: Mapping[str, Any]) -> str:
    """Return the choices or the type that a JSON schema allows, such as `INTEGER|auto`."""
    if "anyOf" in schema:
        return "|".join(map(_format_metavar, schema["anyOf"]))
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if schema.get("format") == "path":
        return "PATH"
    return str(schema.get("const", _TYPE_METAVARS[schema.get("type", "string")]))


def _format_default(value: object) -> str:
    return "none" if value in (None, "null") else str(value)
