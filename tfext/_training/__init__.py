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
from tfext._training.checkpoints.folder import CheckpointFolder
from tfext._training.heads.base import (
    ByTask,
    Class,
    Classes,
    Loss,
    ModelHead,
    Targets,
    TaskHead,
    Terms,
    as_floats,
    as_rows,
    checked,
)
from tfext._training.heads.classes import BinaryHead, CategoricalHead, ClassHead, name_of_loss
from tfext._training.heads.multi import TaskHeads, by_task, task_for, task_name
from tfext._training.heads.regression import LabelScale, NumericHead
from tfext._training.heads.retrieval import RetrievalHead
from tfext._training.heads.task import TASK_KINDS, Task, head_for
from tfext._training.labels.counts import LabelCounts, count_labels
from tfext._training.labels.learning import (
    LabelSample,
    LabelSources,
    check_and_take_classes,
    label_among_features,
    prepare_labels,
    with_ids_for_words,
)
from tfext._training.loop import Batch, Loop, count_rows, opened
from tfext._training.many_steps import StepFunction, many_steps_a_call
from tfext._training.model import (
    HeadModel,
    copy_head,
    head_variables,
    reset_head,
    take_classes,
)
from tfext._training.predicting.exported import DESCRIPTION_FILE, GRAPH_FILE, ExportedFields
from tfext._training.predicting.predict import predict
from tfext._training.predicting.scorer import ModelOrPath, Scorer, scorer_of
from tfext._training.predicting.source import ScoredSource
from tfext._training.scoring import (
    activation_of,
    columns_of_model,
    declared_inputs,
    named_outputs,
    score,
    table_outputs,
    tasks_of,
)
from tfext._training.workers.cluster import (
    WorkerInput,
    check_workers_agree,
    is_chief,
    sum_over_replicas,
)
from tfext._training.workers.fitting import evaluate, fit
from tfext._training.workers.loading import load
from tfext._training.workers.predicting import predict as predict_on_workers
