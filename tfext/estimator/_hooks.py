"""The hook that stops training, and the checks of hooks and listeners."""

import math
import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from tensorflow.compat import v1

Hook: TypeAlias = v1.train.SessionRunHook
Listener: TypeAlias = v1.train.CheckpointSaverListener


class Timer:
    """Is due when first asked, and then after so many steps or seconds. With neither, never."""

    def __init__(self, steps: int | None = None, seconds: float | None = None) -> None:
        self._steps, self._seconds = steps or math.inf, seconds or math.inf
        self.step: int | None = None
        self.time = 0.0

    def start(self, step: int) -> None:
        self.step, self.time = step, time.monotonic()

    def steps_left(self, step: int) -> float:
        if self.step is None:
            return 1 if min(self._steps, self._seconds) < math.inf else math.inf
        return self.step + self._steps - step

    def is_due(self, step: int) -> bool:
        if self.step is None:
            is_due = self.steps_left(step) == 1
        else:
            is_due = self.steps_left(step) <= 0 or time.monotonic() >= self.time + self._seconds
        if is_due:
            self.start(step)
        return is_due


class StopHook(Hook):
    """Ends training when `should_stop` says so. The first two methods serve without a Session."""

    def __init__(
        self, should_stop: Callable[[], bool], every_steps: int | None, every_secs: float | None
    ) -> None:
        self.should_stop, self.every_steps, self.every_secs = should_stop, every_steps, every_secs

    def restart(self) -> None:
        """Prepares for a call of `train`."""
        self.timer = Timer(self.every_steps, self.every_secs)

    def wants_to_stop(self, step: int) -> bool:
        return self.timer.is_due(step) and self.should_stop()

    def begin(self) -> None:
        self.restart()
        self._step = v1.train.get_global_step()

    def before_run(self, run_context: v1.train.SessionRunContext) -> v1.train.SessionRunArgs:
        return v1.train.SessionRunArgs(self._step)

    def after_run(
        self, run_context: v1.train.SessionRunContext, run_values: v1.train.SessionRunValues
    ) -> None:
        if self.wants_to_stop(run_values.results):
            run_context.request_stop()


def checked_hooks(hooks: Iterable[Hook] | None) -> list[Hook]:
    hooks = list(hooks or ())
    for hook in hooks:
        if not isinstance(hook, v1.train.SessionRunHook):
            raise TypeError(f"hooks takes SessionRunHooks, not {hook!r}.")
    return hooks


def checked_listeners(listeners: Iterable[Listener] | None) -> list[Listener]:
    listeners = list(listeners or ())
    for listener in listeners:
        if not isinstance(listener, v1.train.CheckpointSaverListener):
            raise TypeError(f"saving_listeners takes CheckpointSaverListeners, not {listener!r}.")
    return listeners
