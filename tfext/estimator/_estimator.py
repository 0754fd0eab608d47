"""What the six Estimators share: every call starts from a checkpoint."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._core.arguments import one_of, whole_number
from tfext._core.spelling import suggest
from tfext.estimator import _checkpoints, _hooks, _saved_model
from tfext.estimator._checkpoints import Checkpoint
from tfext.estimator._config import RunConfig, one_folder
from tfext.estimator._eager import eagerly
from tfext.estimator._events import Events
from tfext.estimator._heads import Head
from tfext.estimator._input import ModeKeys, dataset_of
from tfext.estimator._network import Side
from tfext.estimator._runs import Runs
from tfext.estimator._warm_start import WarmStartSettings

Path = str | bytes | os.PathLike[str]
InputFn = Callable[..., Any]


class Estimator:
    """The base of the six Estimators. One with a `model_fn` of your own cannot be made.

    Args:
        *args: Refused.
        **kwargs: Refused.

    >>> def input_fn():
    ...     return tf.data.Dataset.from_tensors(({"x": [1.0, 2.0]}, [2.0, 4.0])).repeat(50)
    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], "run", optimizer="SGD")
    >>> model.train(input_fn).latest_checkpoint()
    'run/model.ckpt-50'
    >>> print(model.evaluate(input_fn)["average_loss"] < 0.01, model.eval_dir())
    True run/eval
    >>> [round(row["predictions"].item()) for row in model.predict(input_fn)][:2]
    [2, 4]
    >>> model.get_variable_value(model.get_variable_names()[0]).item()
    50
    >>> spec = {"x": tf.io.FixedLenFeature([1], tf.float32)}
    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    >>> model.export_saved_model("served", receiver_fn)
    b'served/...'
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "An Estimator with its own model_fn is not supported. Write the model in Keras, with "
            "tfext.layers.DenseFeatures for input_layer, and move its weights with "
            "tfext.migrate.load_weights."
        )

    def _assemble(
        self,
        sides: Sequence[Side],
        head: Head,
        model_dir: Path | None,
        config: RunConfig | None,
        warm_start_from: Path | WarmStartSettings | None,
    ) -> None:
        config = RunConfig() if config is None else config
        if not isinstance(config, RunConfig):
            raise TypeError(f"config must be a tfext.estimator.RunConfig, not {config!r}.")
        if not (folder := one_folder(model_dir, config.model_dir)):
            folder = tempfile.mkdtemp()
            tf.get_logger().warning("No model_dir was given, so checkpoints go to %s.", folder)
        if not isinstance(warm_start_from, WarmStartSettings | None):
            warm_start_from = WarmStartSettings(warm_start_from)
        self._config = config.replace(model_dir=folder)
        self._runs = Runs(sides, head, self._config, warm_start_from)

    @property
    def config(self) -> RunConfig:
        """The `RunConfig`, with the `model_dir` in use."""
        return self._config

    @property
    def model_dir(self) -> str:
        """The folder of the checkpoints and summaries."""
        return self._config.model_dir

    @property
    def params(self) -> dict[str, Any]:
        """What an `input_fn` gets as `params`: an empty dict."""
        return {}

    @eagerly
    def train(
        self,
        input_fn: InputFn,
        hooks: Iterable[Any] | None = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: Iterable[Any] | None = None,
    ) -> Self:
        """Trains on from the latest checkpoint, and ends with a new one.

        Args:
            input_fn: Returns a dataset of (features, labels), or the tensors of an iterator.
            hooks: `StopAtStepHook`s, and those of `tfext.estimator.experimental`.
            steps: How many steps to take, unless the data ends first.
            max_steps: Or the global step to stop at.
            saving_listeners: `CheckpointSaverListener`s. They get no Session.
        """
        if steps is not None and max_steps is not None:
            raise ValueError("Give steps or max_steps, not both.")
        hooks = list(hooks or ())
        for name, count in {"steps": steps, "max_steps": max_steps}.items():
            if count is not None:
                limit = {"num_steps" if steps else "last_step": whole_number(name, count)}
                hooks.append(tf.compat.v1.train.StopAtStepHook(**limit))
        self._runs.train(input_fn, hooks, _hooks.checked_listeners(saving_listeners))
        return self

    @eagerly
    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: None = None,
        checkpoint_path: Path | None = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """Returns the metrics and `global_step`, and writes them to `eval_dir(name)`.

        Args:
            input_fn: As for `train`.
            steps: The most batches to read.
            hooks: Must be empty.
            checkpoint_path: A checkpoint to use in place of the latest.
            name: Keeps the summaries of several data sets apart.
        """
        _hooks.refuse_hooks(hooks, "evaluate")
        steps = None if steps is None else whole_number("steps", steps)
        scorer, _ = self._runs.scorer(checkpoint_path)
        results = scorer.evaluate(dataset_of(input_fn, ModeKeys.EVAL, self._config), steps)
        step = results.pop("global_step")
        shown = ", ".join(f"{key} = {value:g}" for key, value in results.items())
        tf.get_logger().info("Metrics at global step %d: %s", step, shown)
        if self._config.is_chief or self._config.task_type == "evaluator":
            with Events(self.eval_dir(name)) as events:
                events.scalars(step, results)
        return results | {"global_step": step}

    @eagerly
    def predict(
        self,
        input_fn: InputFn,
        predict_keys: str | Iterable[str] | None = None,
        hooks: None = None,
        checkpoint_path: Path | None = None,
        yield_single_examples: bool = True,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields a dict of arrays for each row.

        Args:
            input_fn: As for `train`. It need not give labels.
            predict_keys: The results to keep; by default all.
            hooks: Must be empty.
            checkpoint_path: A checkpoint to use in place of the latest.
            yield_single_examples: False yields a dict for each batch.
        """
        _hooks.refuse_hooks(hooks, "predict")
        keys = self._runs.head.chosen_keys(predict_keys)
        scorer, checkpoint = self._runs.scorer(checkpoint_path)
        dataset = dataset_of(input_fn, ModeKeys.PREDICT, self._config)
        batches = scorer.predict(dataset, checkpoint, keys)
        if not yield_single_examples:
            return batches
        return (
            dict(zip(keys, row, strict=True))
            for batch in batches
            for row in zip(*batch.values(), strict=True)
        )

    @eagerly
    def export_saved_model(
        self,
        export_dir_base: Path,
        serving_input_receiver_fn: Callable[[], Any],
        assets_extra: Mapping[str, Path] | None = None,
        as_text: bool = False,
        checkpoint_path: Path | None = None,
        experimental_mode: str = ModeKeys.PREDICT,
    ) -> bytes:
        """Writes a SavedModel with the Estimators' signatures, and returns its folder.

        Args:
            export_dir_base: Where to make that folder, which is named after the time.
            serving_input_receiver_fn: Makes placeholders, and returns a `ServingInputReceiver`.
            assets_extra: Files to copy, by their path within "assets.extra".
            as_text: Whether to write the graph as text.
            checkpoint_path: A checkpoint to use in place of the latest.
            experimental_mode: Must be `ModeKeys.PREDICT`.
        """
        one_of("experimental_mode", experimental_mode, [ModeKeys.PREDICT])
        if not checkpoint_path and not self._runs.warm_start:
            checkpoint_path = self._trained().path
        scorer, _ = self._runs.scorer(checkpoint_path)
        return _saved_model.export(
            scorer.network,
            self._runs.head,
            serving_input_receiver_fn,
            os.fsdecode(export_dir_base),
            assets_extra or {},
            as_text,
        )

    def latest_checkpoint(self) -> str | None:
        """The prefix of the newest checkpoint in `model_dir`, or None."""
        return _checkpoints.latest(self.model_dir)

    def get_variable_names(self) -> list[str]:
        """The names in the latest checkpoint: weights, optimizer state and `global_step`."""
        return sorted(self._trained().shapes)

    def get_variable_value(self, name: str) -> np.ndarray:
        """A variable's value in the latest checkpoint.

        Args:
            name: One of `get_variable_names()`.
        """
        checkpoint, name = self._trained(), name.removesuffix(":0")
        if name not in checkpoint.shapes:
            hint = suggest(name, sorted(checkpoint.shapes), "variables")
            raise ValueError(f"{checkpoint.path!r} has no variable {name!r}. {hint}")
        return checkpoint.read(name)

    def eval_dir(self, name: str | None = None) -> str:
        """The folder of `evaluate`'s summaries.

        Args:
            name: The name given to `evaluate`.
        """
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def _trained(self) -> Checkpoint:
        if not (path := self.latest_checkpoint()):
            raise ValueError(f"There is no trained model in {self.model_dir!r}. Call train first.")
        return Checkpoint(path)
