"""Callbacks that several test modules use."""

from rce_vision import Callback


class StepRecorder(Callback):
    def __init__(self):
        self.steps = []

    def on_step(self, trainer):
        self.steps.append(trainer.step)


class LogCustomMetric(Callback):
    KEY = "custom/half_step"

    def on_step(self, trainer):
        trainer.log({self.KEY: trainer.step / 2})
