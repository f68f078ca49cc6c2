"""The built-in callbacks that log and report. None of them affects learning."""

from rce_vision.tracking.html_report import write_report
from rce_vision.training.trainer import Callback, Trainer
from rce_vision.utils.progress import ProgressBar

_LOG_INTERVAL_STEPS = 250
_REPORT_INTERVAL_SECONDS = 10


class MetricsLogger(Callback):
    """Logs the mean training metrics and the throughput since its previous row."""

    def on_train_start(self, trainer: Trainer) -> None:
        self._previous_counters = _get_counters(trainer)

    def on_step(self, trainer: Trainer) -> None:
        state, is_last = trainer.state, trainer.step == trainer.config.steps
        is_due = is_last or trainer.has_crossed_interval(_LOG_INTERVAL_STEPS)
        if not (state.unlogged_updates and is_due):
            return
        counters = _get_counters(trainer)
        pairs = zip(counters, self._previous_counters, strict=True)
        seconds, steps, updates = (current - previous for current, previous in pairs)
        trainer.log(
            {name: total / state.unlogged_updates for name, total in state.unlogged_sums.items()}
            | {
                "train/updates": state.updates,
                "speed/steps_per_s": round(steps / seconds, 2),
                "speed/updates_per_s": round(updates / seconds, 2),
            }
        )
        state.unlogged_updates, state.unlogged_sums = 0, {}
        self._previous_counters = counters


def _get_counters(trainer: Trainer) -> tuple[float, int, int]:
    return trainer.wall_time_s, trainer.step, trainer.state.updates


class ProgressUpdater(Callback):
    def __init__(self, progress_bar: ProgressBar) -> None:
        self._progress_bar = progress_bar

    def on_step(self, trainer: Trainer) -> None:
        self._progress_bar.update_step(trainer.step)


class ReportWriter(Callback):
    """Keeps `report.html` current."""

    def on_train_start(self, trainer: Trainer) -> None:
        self._write_report(trainer, "training")

    def on_step(self, trainer: Trainer) -> None:
        if trainer.wall_time_s - self._last_write_time >= _REPORT_INTERVAL_SECONDS:
            self._write_report(trainer, "training")

    def on_exit(self, trainer: Trainer) -> None:
        self._write_report(trainer, "finished" if trainer.state.is_finished else "stopped")

    def _write_report(self, trainer: Trainer, status: str) -> None:
        write_report(trainer.files, trainer.config, trainer.step, status)
        self._last_write_time = trainer.wall_time_s
