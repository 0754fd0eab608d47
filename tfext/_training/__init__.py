"""One route for training and scoring: heads, the loop, checkpoint folders, `score` and `predict`.

Ready models, workers, Estimators and the export all take it.
"""

from tfext._training.checkpoints.by_name import (
    MARK,
    ByName,
    NamedCheckpoint,
    NamedTensor,
    save_named,
)
from tfext._training.checkpoints.by_position import ByPosition
from tfext._training.checkpoints.folder import CheckpointFolder, CheckpointFormat
from tfext._training.first_batches import first_targets
from tfext._training.fit import evaluate, fit
from tfext._training.heads import (
    BinaryHead,
    ByTask,
    ClassHead,
    Head,
    LabelScale,
    MultiClassHead,
    MultiHead,
    RegressionHead,
    TaskHead,
    Terms,
    as_floats,
    as_rows,
    by_task,
    checked,
)
from tfext._training.labels import (
    class_names,
    copy_head,
    head_variables,
    label_among_features,
    lacks_label_scale,
    learn_label_scale,
    note_labels,
    reset_head,
)
from tfext._training.load import load
from tfext._training.loop import Loop, Trainable, opened
from tfext._training.model import HeadModel
from tfext._training.predicting.on_workers import predict as predict_on_workers
from tfext._training.predicting.predict import predict
from tfext._training.scoring import input_names, named_outputs, score, second_stages
from tfext._training.workers import (
    WorkerInput,
    check_workers_agree,
    count_replicas,
    is_chief,
    sum_over_replicas,
)

__all__ = [
    "BinaryHead",
    "ByName",
    "ByPosition",
    "ByTask",
    "CheckpointFolder",
    "CheckpointFormat",
    "ClassHead",
    "Head",
    "HeadModel",
    "LabelScale",
    "Loop",
    "MARK",
    "MultiClassHead",
    "MultiHead",
    "NamedCheckpoint",
    "NamedTensor",
    "RegressionHead",
    "TaskHead",
    "Terms",
    "Trainable",
    "WorkerInput",
    "as_floats",
    "as_rows",
    "by_task",
    "check_workers_agree",
    "checked",
    "class_names",
    "copy_head",
    "count_replicas",
    "evaluate",
    "first_targets",
    "fit",
    "head_variables",
    "input_names",
    "is_chief",
    "label_among_features",
    "lacks_label_scale",
    "learn_label_scale",
    "load",
    "named_outputs",
    "note_labels",
    "opened",
    "predict",
    "predict_on_workers",
    "reset_head",
    "save_named",
    "score",
    "second_stages",
    "sum_over_replicas",
]
