"""The encoder registry. Built-in entry points are strings, so a lookup loads no torch."""

from rce_vision.errors import RceVisionError, format_suggestion
from rce_vision.settings.components import EntryPoint
from rce_vision.utils.imports import is_code_reference
from rce_vision.utils.registry import Registry

ENCODERS = Registry[EntryPoint](
    "encoder",
    {
        "keypoints": "rce_vision.networks.encoders:KeypointEncoder",
        "plain": "rce_vision.networks.encoders:PlainEncoder",
        "resnet18": "rce_vision.networks.resnet:ResNet18Encoder",
    },
)


def register_encoder(name: str, encoder_class: EntryPoint) -> None:
    """Make `name` a valid `encoder` setting, in this process and in its sweep workers.

    Args:
        name: The encoder's name, which checkpoints store.
        encoder_class: A subclass of `rce_vision.Encoder`, or `"module:Class"`. The keyword-only
            parameters of its constructor are set through `encoder_options`.
    """
    ENCODERS.register(name, encoder_class)


def get_encoder_entry_point(name: str) -> EntryPoint:
    if is_code_reference(name):
        return name
    if name not in ENCODERS:
        raise RceVisionError(
            f"unknown encoder {name!r}; choose from: {', '.join(ENCODERS)}, module:Class, "
            f"or call register_encoder first{format_suggestion(name, ENCODERS)}"
        )
    return ENCODERS[name]
