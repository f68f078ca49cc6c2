"""Progress bars."""

from collections.abc import Iterable
from typing import Self

from rich import progress
from rich.console import Console


def track_progress[Item](
    items: Iterable[Item], title: str, total: int | None, *, quiet: bool
) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar if stderr is a terminal and not `quiet`."""
    console = Console(stderr=True)
    is_hidden = quiet or not console.is_terminal
    return progress.track(items, title, total, console=console, transient=True, disable=is_hidden)


class ProgressBar:
    """Training progress: a live bar on a terminal, or else one line for each evaluation."""

    def __init__(self, task: str, first_step: int, steps: int, *, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[success]}"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self._console,
            refresh_per_second=2,
            transient=not self._console.is_terminal,
        )
        self._task_id = self._bar.add_task(task, completed=first_step, total=steps, success="")

    def update_step(self, step: int) -> None:
        self._bar.update(self._task_id, completed=step)

    def update_success(self, success: str) -> None:
        self._bar.update(self._task_id, success=success)
        if not self._console.is_terminal:
            self._console.print(self._bar.get_renderable())

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()
