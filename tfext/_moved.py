"""Keeps pickles, which name each class by its module, apart from where the code lies."""

import sys
import types

from tfext._columns import BUILT_IN

# By public module: the classes that a pickle may hold.
_PICKLED = {
    "tfext.config": "Config Override Read Record Snapshot _Node _Setting",
    "tfext.data": "Avro Csv Findings Histogram Parquet Profile TFRecord",
    "tfext.estimator": "BestExporter EvalSpec FinalExporter LatestExporter RunConfig TrainSpec "
    "WarmStartSettings",
    "tfext.feature_column": "Chain Choice Clip FillMissing Inferred Log1p MinMax Quantiles "
    "SharedTable Standardize Vocabulary " + " ".join(BUILT_IN),
    "tfext.migrate": "Change Report",
}
# By public module: the private modules that pickles of earlier releases name in its place.
_EARLIER = {
    "tfext.config": {"config": "_config _overrides _record _snapshot"},
    "tfext.data": {
        "": "_report",
        "_core": "report",
        "_learning": "findings profile",
        "_reading.formats": "avro csv parquet tfrecord",
        "data": "_avro _csv _findings _parquet _profile _tfrecord",
    },
    "tfext.estimator": {"estimator": "_config _exporters _heads.base _schedule _warm_start"},
    "tfext.feature_column": {
        "_columns": "bucketized categorical crossed dynamic embedding missing normalizers numeric "
        "placeholders pooled sequence shared shared_table state times tokens vocabulary "
        "vocabulary_file weighted",
        "_learning.inference": "result",
        "feature_column": "_categorical _crossed _embedding _missing _normalizers _numeric _open "
        "_pooled _sequence _shared _vocabulary _weighted",
    },
    "tfext.migrate": {"migrate": "_load _warm_columns"},
}
# Pickles of Estimators, heads and layers name private modules, and functions in them: old to new.
_RENAMED = {
    "tfext._compat.optimizers": "tfext.optimizers",
    "tfext.estimator._graph": "tfext.estimator._estimator",
    "tfext.estimator._heads.multi": "tfext.estimator._heads",
    "tfext.estimator._heads.tasks": "tfext.estimator._task_heads",
    "tfext.layers._attention": "tfext.layers._interactions",
    "tfext.layers._cross": "tfext.layers._interactions",
    "tfext.layers._negatives": "tfext.layers._interactions",
}


def name_public_modules() -> None:
    """Makes each pickled class name its public module, and be found under its earlier ones."""
    classes = {
        value.__name__: value
        for path, module in sorted(sys.modules.items())
        if path.startswith("tfext.")
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == path
    }
    for public, names in _PICKLED.items():
        earlier = [
            f"tfext.{package}.{name}".replace("..", ".")
            for package, modules in _EARLIER[public].items()
            for name in modules.split()
        ]
        door = sys.modules[public]
        for name in names.split():
            classes[name].__module__ = public
            vars(door).setdefault(name, classes[name])
        # A pickle may also hold a public function, as a Config that chooses a kind of column does.
        members = {name: getattr(door, name) for name in [*names.split(), *door.__all__]}
        for path in earlier:
            module = sys.modules.setdefault(path, types.ModuleType(path))
            for name, member in members.items():
                vars(module).setdefault(name, member)
    for old, new in _RENAMED.items():
        sys.modules[old] = sys.modules[new]
