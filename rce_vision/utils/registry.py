"""Named components that users can add to, and their transfer to worker processes."""

import pickle
import re
from collections.abc import Iterator, Mapping

import cloudpickle

from rce_vision.errors import RceVisionError

_user_entries: dict[str, dict[str, object]] = {}


class Registry[Entry](Mapping[str, Entry]):
    """The built-in entries of one kind of component, followed by those that users register."""

    def __init__(self, kind: str, built_in_entries: Mapping[str, Entry]) -> None:
        self.kind = kind
        self._built_in_entries = dict(built_in_entries)

    def register(self, name: str, entry: Entry) -> None:
        """Add `entry`. It replaces an earlier user entry, so a notebook cell can run twice."""
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise RceVisionError(
                f"the {self.kind} name {name!r} must consist of letters, digits, '_', '.' and '-'"
            )
        if name in self._built_in_entries:
            raise RceVisionError(f"{name!r} is a built-in {self.kind}; choose another name")
        _user_entries.setdefault(self.kind, {})[name] = entry

    def __getitem__(self, name: str) -> Entry:
        if name in self._built_in_entries:
            return self._built_in_entries[name]
        return _user_entries.get(self.kind, {})[name]  # type: ignore[return-value]

    def __iter__(self) -> Iterator[str]:
        yield from self._built_in_entries
        yield from _user_entries.get(self.kind, {})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def serialize_user_entries(**names: str) -> bytes:
    """Pickle the user entries that a worker process needs, given as `kind=name`.

    Send the result through a pipe. It is a pickle, so it must never be stored in a run directory.
    """
    selected = {
        kind: {name: _user_entries[kind][name]}
        for kind, name in names.items()
        if name in _user_entries.get(kind, {})
    }
    try:
        return bytes(cloudpickle.dumps(selected))
    except (TypeError, pickle.PicklingError) as error:
        described = ", ".join(f"{kind} {names[kind]!r}" for kind in selected)
        raise RceVisionError(f"cannot send {described} to a worker process: {error}") from error


def load_user_entries(serialized: bytes) -> None:
    """In a worker process, register the result of its parent's `serialize_user_entries`."""
    for kind, entries in pickle.loads(serialized).items():
        _user_entries.setdefault(kind, {}).update(entries)
