"""The generated parts of `docs/reference.md`, from the settings schema and the docstrings."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import rce_vision
from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.inference.policy import Policy
from rce_vision.objectives.base import LossInputs
from rce_vision.settings.loading import read_packaged_config
from rce_vision.settings.schema import SECTIONS
from rce_vision.success.model import SuccessModel
from rce_vision.sweeps.report import Table, format_markdown_table

_UNEXPORTED_CLASSES = (Policy, SuccessModel, EvaluationResult, LossInputs)
"""Public functions return these, or pass them to a user's code."""


def format_settings() -> str:
    """Return one Markdown table for each section of the settings."""
    return "\n".join(
        f"### {_get_summary(section)}\n\n{format_markdown_table(_build_section_table(section))}"
        for section in SECTIONS
    )


def format_api() -> str:
    """Return the signature and the summary of each public function, class and method."""
    exports = [getattr(rce_vision, name) for name in rce_vision.__all__]
    functions = [_format_function(export) for export in exports if inspect.isfunction(export)]
    classes = [*filter(inspect.isclass, exports), *_UNEXPORTED_CLASSES]
    return "\n".join(["".join(functions), *map(_format_class, classes)])


def _build_section_table(section: Any) -> Table:
    yield "Setting", "Default", "Description"
    for name, field in section.model_fields.items():
        description = field.description
        if get_origin(field.annotation) is Literal:
            description += f" Choices: {', '.join(get_args(field.annotation))}."
        yield f"`{name}`", "; ".join(_list_defaults(name)), description


def _list_defaults(name: str) -> Iterator[str]:
    """Yield the base default, then the differing values of `state.yaml` and `paper.yaml`."""
    default = read_packaged_config("default").get(name)
    if default is not None:
        yield f"`{default}`"
    for config_name in ("state", "paper"):
        if (value := read_packaged_config(config_name).get(name, default)) != default:
            yield f"{config_name} `{value}`"


def _format_function(function: Callable[..., Any]) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"- `{function.__name__}{inspect.Signature(parameters)}`: {_get_summary(function)}\n"


def _format_class(public_class: type) -> str:
    lines = [f"### {public_class.__name__}\n\n{_get_summary(public_class)}\n"]
    if fields := list(inspect.get_annotations(public_class)):
        lines.append(f"\nAttributes: {', '.join(f'`{name}`' for name in fields)}.\n")
    methods = [
        _format_function(member)
        for name, member in vars(public_class).items()
        if inspect.isfunction(member) and not name.startswith("_")
    ]
    return "".join([*lines, "\n" * bool(methods), *methods])


def _get_summary(documented: object) -> str:
    """Return the first paragraph of a docstring, on one line."""
    return re.sub(r"\s+", " ", (inspect.getdoc(documented) or "").partition("\n\n")[0])
