"""The rest of `tf.estimator`'s names: where they still are, or what to use in their place."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_IN_TF1 = "[A-Z].*Hook|SessionRun.*|CheckpointSaverListener|NanLoss.*|SecondOrStepTimer|VocabInfo"
_TWINS = {  # A module of `v1` also has the names of this one.
    "tfext.estimator.v1": "tfext.estimator",
    "tfext.estimator.v1.experimental": "tfext.estimator.experimental",
}
_INSTEAD = {
    "BoostedTrees.*": "For boosted trees, use a library such as YDF or XGBoost.",
    "LinearSDCA": "Train with the optimizer 'Ftrl'.",
    "make_stop_at_checkpoint_step_hook": "Use StopAtStepHook.",
    "build_raw_supervised.*|EvalOutput": "Only a model that predicts can be exported.",
    "RNN.*": "Write a model_fn, with SequenceFeatures and a recurrent layer.",
    "tpu": "Use Estimator, EstimatorSpec and RunConfig in place of those for TPUs.",
    "KMeans(Clustering)?": "Use scikit-learn's MiniBatchKMeans.",
}


def look_up(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def find(name: str) -> Any:
        if module in ("tfext.estimator", "tfext.estimator.v1") and re.fullmatch(_IN_TF1, name):
            return getattr(tf.compat.v1.train, name)
        if module in _TWINS and name in (twin := importlib.import_module(_TWINS[module])).__all__:
            return vars(twin)[name]
        advice = [text for pattern, text in _INSTEAD.items() if re.fullmatch(pattern, name)]
        raise AttributeError(" ".join([f"module {module!r} has no attribute {name!r}.", *advice]))

    return find
