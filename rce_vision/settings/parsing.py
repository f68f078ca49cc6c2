"""Conversion of the text in flags and config files to lists and keyword arguments."""

import re
from typing import Any

import yaml

_NONE_STRINGS = ("none", "null", "~", "")


class KeywordLoader(yaml.SafeLoader):
    """Types values as YAML does, and also reads `1e-5` and `None` as Python does."""


KeywordLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
KeywordLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), "N")


def parse_none(value: Any) -> Any:
    """Return None for its spellings, also as the only value of a flag that takes several."""
    item = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    return None if isinstance(item, str) and item.lower() in _NONE_STRINGS else value


def parse_names(value: Any) -> Any:
    """Accept `a,b`, and `['a', 'b']` as a W&B sweep agent writes a list."""
    if not isinstance(value, str):
        return value
    return [name.strip(" '\"") for name in value.strip().strip("[]()").split(",") if name.strip()]


def parse_mapping(value: Any) -> Any:
    """Accept a mapping in JSON, YAML or Python syntax."""
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        mapping = yaml.load(value, KeywordLoader) or {}
    except yaml.YAMLError:
        mapping = None
    # YAML reads `{width:64}` as a key with no value.
    if not isinstance(mapping, dict) or any(set(str(key)) & {":", "="} for key in mapping):
        raise ValueError("Expected a JSON or YAML mapping, such as '{width: 64, height: 64}'")
    return mapping
