"""Deferral of SIGINT (Ctrl-C) and SIGTERM until the run can be saved."""

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STDERR_DESCRIPTOR = 2


class DeferredSignals:
    """Defers the first signal until `release`. A later SIGINT raises KeyboardInterrupt at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        """The number of the first signal, if any."""
        self._is_deferring = True
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Only it can set handlers.
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def release(self) -> None:
        """Stop deferring. A signal then calls the previous handler, and raises SystemExit."""
        self._is_deferring = False
        if self.received is None:
            return
        if callable(handler := self._previous_handlers[self.received]):
            handler(self.received, None)  # The default SIGINT handler raises KeyboardInterrupt.
        raise SystemExit(128 + self.received)

    def _handle_signal(self, number: int, _: FrameType | None) -> None:
        if self.received is not None:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            return  # Schedulers and wrappers such as `timeout` deliver one SIGTERM more than once.
        self.received = number
        if not self._is_deferring:
            self.release()
        with contextlib.suppress(OSError):  # Unbuffered, since a print may have been interrupted.
            os.write(_STDERR_DESCRIPTOR, b"\nSaving and stopping. Ctrl-C now skips the save.\n")
