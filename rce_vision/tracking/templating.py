"""Rendering of the HTML templates, with autoescaping."""

import base64
import functools
from pathlib import Path

import jinja2

from rce_vision.utils.filesystem import write_atomically

_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".webp": "image/webp",
    ".mp4": "video/mp4",
}


def write_page(file: Path, template_name: str, **variables: object) -> None:
    """Render a template of `templates/` to `file`, atomically."""
    page = _get_environment().get_template(template_name).generate(variables)
    with (
        write_atomically(file) as partial_file,
        partial_file.open("w", encoding="utf-8", errors="replace") as stream,
    ):
        stream.writelines(page)


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rce_vision.tracking"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["data_url"] = _encode_data_url
    return environment


def _encode_data_url(file: Path) -> str:
    return f"data:{_MEDIA_TYPES[file.suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
