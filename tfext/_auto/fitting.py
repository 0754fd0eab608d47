"""`fit`, which takes a source through the room's steps in order, and the model that it returns."""

import itertools
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pyarrow.compute as pc

from tfext._auto.blocks import BlockReader, EncodedBlock, Encoding, RawBlock
from tfext._auto.columns import for_network, given_columns, inferred_columns
from tfext._auto.copies import refuse_copies
from tfext._auto.labels import Kinds, Label, LabelNames, find_labels
from tfext._auto.report import choices, scores
from tfext._auto.settings import FitSettings
from tfext._auto.sources import Source
from tfext._auto.training import EnsembleTrainer
from tfext._columns import FeatureColumn
from tfext._compat import seeded
from tfext._core import in_memory, plain_errors, progress_bar
from tfext._reading import Format, as_names
from tfext._training import NumericHead
from tfext.config import Config, ScopedSettings
from tfext.models import FeatureModel, dnn

_FEWEST_ROWS = 10
# For the model's own `fit`, whose batches are small by default, and whose weights are good already.
_LATER_LEARNING_RATE = 1e-4


def fit(
    source: object,
    *,
    label: LabelNames,
    exclude: Iterable[str] = (),
    columns: Iterable[FeatureColumn] | None = None,
    validation: object = None,
    split_by: str | Sequence[str] | None = None,
    seed: int | None = None,
    config: Config | None = None,
    task: Kinds = None,
    weight: str | None = None,
    where: pc.Expression | None = None,
    format: Format | None = None,
    progress: bool | None = None,
) -> FeatureModel:
    """Trains a model that predicts `label` from the other fields, and prints how well it does.

    It infers the columns and the task, holds out some rows, trains until those stop gaining, and
    keeps the best weights. Rows without a label are left out. A source that does not fit in memory
    is read again in each epoch. Ctrl-C during training returns the best model so far, with a
    warning.

    >>> trips = {"km": [1, 2, 3, 4] * 10, "paid": ["cash", "cash", "card", "card"] * 10}
    >>> tfext.fit(trips, label="paid", progress=False).classes
    ('card', 'cash')

    Args:
        source: Files or a table, as for `tfext.data.read`.
        label: The field to predict. A list gives a task for each, and so does a dict from the
            task's name to the field.
        exclude: Fields to leave out, such as all that are unknown when the model is used.
        columns: Dense columns to use in place of inferred ones. They may be unadapted.
        validation: Another source, to tell when to stop; or the share of the rows to hold out. Of
            a large one, about 30,000 random rows are used.
        split_by: A field or several, such as `"user"`. Rows that agree in them are held out
            together, so that the scores are those of new users.
        seed: The same seed and data give the same model on the same machine.
        config: Its settings are read in the scopes `fit` and `infer`, and enter its record.
        task: "binary", "multiclass" or "regression", or a dict of those by label. By default words
            and a few whole numbers are classes, and other numbers are amounts.
        weight: The field that says how much each row counts.
        where: As for `read`. It chooses among the rows of `validation` too.
        format: As for `read`. It describes the files of `validation` too.
        progress: False prints nothing. By default progress bars show in terminals and notebooks.

    Returns:
        A `tfext.models.dnn`. Its `history` has the losses at each check.

    Raises:
        ValueError: The data cannot be read, has fewer than 10 labelled rows, or has a field that
            is a copy of the label.
    """
    scoped, everything = ScopedSettings(config, "fit"), Source(in_memory(source), format, where)
    labels = find_labels(everything, label, task, scoped)
    share = float(validation) if isinstance(validation, numbers.Real) else None
    validation = validation if share is None else None
    rows = _count_rows(labels)
    settings = FitSettings.choose(scoped, rows, seed, share)
    scoped.report_slips(stacklevel=2)
    groups, exclude = _field_names(split_by), _field_names(exclude)
    training, held_out = everything.divided(validation, settings.held_out, groups)

    targets, left_out = [each.key for each in labels], dict[str, str]()
    if is_inferred := columns is None:
        unwanted = [*targets, *_field_names(weight), *exclude]
        columns, left_out = inferred_columns(training, unwanted, groups, config, progress)
    else:
        columns = given_columns(training, columns or (), targets, exclude, progress)
    by_name = sorted(labels, key=lambda x: x.name)
    row_bytes = (settings.cache_megabytes << 20) / rows
    reader = BlockReader(columns, by_name, weight, settings.seed, row_bytes)
    with plain_errors(), seeded(settings.seed):
        sample, passes = reader.with_sample(training)
        if settings.check_copies:
            refuse_copies(columns, sample, by_name)
        if is_inferred:
            columns = for_network(columns, sample.features, settings)
        model = _new_model(columns, labels, sample, settings)
        encoding = Encoding(model, row_bytes)
        raw, unknown = reader.held_out(held_out)
        checked, blocks = [encoding.block(each) for each in raw], encoding.epochs(passes)
        first = next(blocks)
        trainer = EnsembleTrainer(encoding.to_vectors, model.head, first, settings)
        is_finished = _train(trainer, itertools.chain([first], blocks), checked, progress)
        table = None if progress is False else scores(by_name, trainer, checked, unknown)
        if settings.refit and is_finished and validation is None:
            trainer.train_on(encoding.epochs(reader.passes(everything)))
    _complete(model, trainer)
    if table:
        print(choices(labels, model, left_out, settings, trainer), table, sep="\n\n")
    return model


def _field_names(given: object) -> list[str]:
    """The given names as text, since pandas numbers the fields of a frame that has none."""
    if given is None:
        return []
    return list(map(str, as_names(given))) if isinstance(given, Iterable) else [str(given)]


def _count_rows(labels: Sequence[Label]) -> int:
    """The rows of the label that has the most."""
    for label in labels:
        if (rows := label.counts.rows) < _FEWEST_ROWS:
            raise ValueError(
                f"The label {label.key!r} has a value in {rows} rows, and fit needs at least "
                f"{_FEWEST_ROWS} to learn from some and to check on others."
            )
    return max(label.counts.rows for label in labels)


def _train(
    trainer: EnsembleTrainer,
    blocks: Iterator[EncodedBlock],
    held_out: Sequence[EncodedBlock],
    progress: bool | None,
) -> bool:
    """Trains behind a progress bar, and takes the best weights. False if it was interrupted."""
    is_finished = True
    try:
        with progress_bar("fit", progress) as bar:
            for check in trainer.train(blocks, held_out):
                bar.set_postfix_str(f"held-out loss {check.held_out_loss:.4f}", refresh=False)
                bar.update(check.steps * trainer.rows_per_step - bar.n)
    except KeyboardInterrupt:
        if trainer.best is None:
            raise
        warnings.warn("Training was interrupted. The model is the best so far.", stacklevel=3)
        is_finished = False
    trainer.restore()
    return is_finished


def _new_model(
    columns: Sequence[FeatureColumn],
    labels: Sequence[Label],
    sample: RawBlock,
    settings: FitSettings,
) -> FeatureModel:
    """A `dnn` as wide as all members together, which knows its classes and its labels' scales."""

    def by_task(member: str) -> Any:
        values = {label.name: label.task._asdict()[member] for label in labels}
        return values if len(labels) > 1 else values[labels[0].name]

    model = dnn(
        columns,
        hidden_units=[settings.members * units for units in settings.hidden_units],
        task=by_task("kind"),
        num_outputs=by_task("num_outputs"),
        learning_rate=_LATER_LEARNING_RATE,
        config=Config({"optimizer": "LazyAdam"}),
    )
    model.classes = by_task("classes")
    for (_, head), targets in zip(sorted(model.head.tasks.items()), sample.targets.T, strict=True):
        if isinstance(head, NumericHead) and head.label_scale:
            head.label_scale.learn([(targets, sample.weights)], np.asarray)
    return model


def _complete(model: FeatureModel, trainer: EnsembleTrainer) -> None:
    """Gives the model the ensemble's weights, and the history of its training."""
    weights = trainer.ensemble.joined()
    if model.hidden:
        model.hidden.set_weights(weights[:-2])
    (kernel, bias), (slopes, shifts) = weights[-2:], trainer.correction
    model.deep_logits.set_weights([kernel * slopes, bias * slopes + shifts])
    model.history = history = keras.callbacks.History()
    steps, losses, held_out = map(list, zip(*trainer.checks, strict=True))
    history.epoch = list(range(len(steps)))
    history.history = {"steps": steps, "loss": losses, "val_loss": held_out}
