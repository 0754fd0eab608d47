"""Times exports request by request, and measures what smaller tables save and cost."""

import argparse
import collections
import dataclasses
import functools
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfext
from benchmarks import contestants, workloads
from benchmarks.batches import CLICK, Workload
from benchmarks.memory import resident_bytes
from benchmarks.processes import in_fresh_process
from examples import adult as census
from tfext import feature_column as fc

CANDIDATES = 500
# A user with four histories, and an item. Each has half of the features.
USER = Workload("user", 100_000, ("U1", "U2"), ("U3", "U4", "U5", "U6"), ("H1", "H2", "H3", "H4"))
RANKING = dataclasses.replace(
    USER,
    name="ranking",
    numeric=(*USER.numeric, "I1", "I2"),
    hashed=(*USER.hashed, *(f"I{number}" for number in range(3, 11))),
)
KINDS = ("float32", "float16", "int8")


def race(requests: dict[str, Callable[[], Any]], seconds: float) -> str:
    """The first one's median over the second's, then each one's times. They take turns."""
    times: dict[str, list[float]] = {name: [] for name in requests}
    for turn in range(21):
        for name, request in requests.items():
            request()
            end = time.perf_counter() + seconds / 20
            while turn and (start := time.perf_counter()) < end:
                request()
                times[name].append(1000 * (time.perf_counter() - start))
    found = {name: np.percentile(each, [50, 99]) for name, each in times.items()}
    (slower, _), (faster, _) = found.values()
    detail = "; ".join(f"{name} {p50:.3g}, {p99:.3g}" for name, (p50, p99) in found.items())
    return f"{slower / faster:.2f} | {detail} ms"


def _exported(model: keras.Model, folder: Path, **options: Any) -> Any:
    tfext.export_saved_model(model, folder, **options)
    return tf.saved_model.load(folder)


def peer(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    ours, old = (
        contestants.BY_NAME[name](CLICK, "Adagrad").model for name in ("tfext", "tf_keras")
    )
    spec = tf.feature_column.make_parse_example_spec(CLICK.columns(tf.feature_column))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve_old(examples: tf.Tensor) -> tf.Tensor:
        return old(tf.io.parse_example(examples, spec), training=False)

    for model in (ours, old):
        model(CLICK.batch(2, 0, "padded")[0])
    tf.saved_model.save(old, folder / "old", signatures=serve_old)
    loaded = tf.saved_model.load(folder / "old"), _exported(ours, folder / "ours")
    signatures = {
        "tf_keras": loaded[0].signatures["serving_default"],
        "tfext": loaded[1].signatures["serving_examples"],
    }
    records = workloads.write_click_shards(folder, "tfrecord", 256, shards=1)
    examples = next(iter(tf.data.TFRecordDataset(tf.io.gfile.glob(records)).batch(256)))
    for batch in (1, 256):
        runs = {n: functools.partial(s, examples=examples[:batch]) for n, s in signatures.items()}
        measure = f"Against tf_keras's export, click, `tf.Example`s, batch {batch}"
        yield f"{measure} | {race(runs, options.seconds)}"


def _examples(features: dict[str, tf.Tensor]) -> tf.Tensor:
    def feature(values: np.ndarray) -> dict[str, Any]:
        if values.dtype == object:
            return {"bytes_list": {"value": list(filter(None, values))}}
        return {"float_list": {"value": values}}

    rows = zip(*(map(feature, value.numpy()) for value in features.values()), strict=True)
    messages = ({"feature": dict(zip(features, row, strict=True))} for row in rows)
    return tf.constant([tf.train.Example(features=each).SerializeToString() for each in messages])


def context(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    halves = {
        RANKING: [*USER.numeric, *USER.hashed, *USER.lists],
        CLICK: [*CLICK.numeric[:7], *CLICK.hashed[:13]],
    }
    for workload, keys in halves.items():
        batch = workload.batch(CANDIDATES, 0, "padded")[0]
        once = {key: workload.batch(1, 1, "padded")[0][key] for key in keys}
        others = {key: value for key, value in batch.items() if key not in keys}
        whole = others | {key: tf.repeat(value, CANDIDATES, 0) for key, value in once.items()}
        model = contestants.ours(workload, "Adagrad").model
        model(whole)
        plain = _exported(model, folder / "plain")
        ranking = _exported(model, folder / "ranking", context=keys)
        requests = {
            "serving_default": (whole, others | once),
            "serving_examples": (
                {"examples": _examples(whole)},
                {"examples": _examples(others), "context": _examples(once)},
            ),
        }
        for name, (repeated, shared) in requests.items():
            runs = {
                "repeated": functools.partial(plain.signatures[name], **repeated),
                "context": functools.partial(ranking.signatures[name], **shared),
            }
            np.testing.assert_allclose(*(run()["output_0"] for run in runs.values()), atol=1e-6)
            yield f"Gain from `context`, {workload.name}, `{name}` | {race(runs, options.seconds)}"


def _loaded_bytes(folder: Path, small: Path, examples: list[bytes]) -> tuple[int, int]:
    """How far a warm process grows by an export, and how much further than by its graph alone."""

    def resident(path: Path) -> tuple[Any, int]:
        loaded = tf.saved_model.load(path)
        loaded.signatures["serving_examples"](tf.constant(examples))
        return loaded, resident_bytes()

    (_, warm), (_, graph), (_, whole) = [resident(path) for path in (small, small, folder)]
    return whole - graph, whole - graph - (graph - warm)


def sizes(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    features = Workload("", 0, hashed=CLICK.hashed).batch(2, 0, "padded")[0]
    models = {}
    for name, buckets in ("small", 10), ("large", workloads.BUCKETS):
        ids = [fc.categorical_column_with_hash_bucket(key, buckets) for key in features]
        layer = tfext.layers.DenseFeatures([fc.embedding_column(each, 32) for each in ids])
        models[name] = keras.Sequential([layer, *contestants.dense_layers(keras)])
        models[name](features)
    found: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for kind in KINDS:
        for name, model in models.items():
            tfext.export_saved_model(model, folder / name, tables=kind)
        found["on disk"][kind] = sum(f.stat().st_size for f in (folder / "large").rglob("*"))
        arguments = folder / "large", folder / "small", list(_examples(features).numpy())
        whole, tables = in_fresh_process(_loaded_bytes, *arguments)
        found["in memory"][kind], found["in memory, without the graph"][kind] = whole, tables
    for place, size in found.items():
        detail = ", ".join(f"{kind} {each / 1e6:.1f}" for kind, each in size.items())
        ratio = size["float32"] / size["int8"]
        yield f"float32 over int8 {place}, 26 tables of 100,000 by 32 | {ratio:.2f} | {detail} MB"


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Exact, where Keras's thresholds would hide small changes."""
    negative, positive = np.sort(scores[labels == 0]), scores[labels == 1]
    ranks = [np.searchsorted(negative, positive, side) for side in ("left", "right")]
    return float(np.mean(ranks) / len(negative))


def _aucs(name: str, model: keras.Model, held_out: tf.data.Dataset, folder: Path) -> str:
    batches, found = list(held_out), {}
    labels = np.concatenate([np.ravel(label) for _, label in batches])
    for kind in KINDS:
        served = _exported(model, folder, like=held_out, tables=kind)
        serve = served.signatures["serving_default"]
        dense = ({key: _dense(value) for key, value in each.items()} for each, _ in batches)
        found[kind] = auc(labels, np.concatenate([serve(**x)["output_0"][:, 0] for x in dense]))
    detail = ", ".join(f"{kind} {each:.6f}" for kind, each in found.items())
    change = found["int8"] - found["float32"]
    return f"Change of held-out AUC with int8, {name} | {change:+.6f} | {detail}"


def _dense(value: Any) -> tf.Tensor:
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.to_dense(value, "" if value.dtype == tf.string else -1)
    return value


def flights(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    model, held_out = contestants.trained_on_flights(tfext.optimizers.LazyAdam)
    yield _aucs("flights", model, held_out, folder)


def adult(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    if options.adult is None:
        return
    keras.utils.set_random_seed(0)
    model = census.make_model(
        options.adult / "adult.data", format=tfext.data.Csv(names=census.FIELDS)
    )
    reading = {"shuffle": True, "seed": 0, "epochs": census.EPOCHS, "drop_remainder": True}
    model.fit(census.read(options.adult / "adult.data", model, **reading), shuffle=False, verbose=0)
    held_out = census.read(options.adult / "adult.test", model, title_lines=1, label_suffix=".")
    yield _aucs("Adult", model, held_out, folder)


def main() -> None:
    by_name = {each.__name__: each for each in (peer, context, sizes, flights, adult)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--seconds", type=float, default=4, help="for each side of a race")
    parser.add_argument("--adult", type=Path, help="the folder of adult.data and adult.test")
    arguments = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    warnings.simplefilter("ignore")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            for row in by_name[name](Path(folder), arguments):
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
