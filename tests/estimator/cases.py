"""Models and data for the real Estimator and for ours. This file runs beside either."""

import inspect
import re
import types

import numpy as np
import tensorflow as tf

fc = tf.feature_column
TF1 = tf.compat.v1.train
STEPS, ROWS = 20, 12
TOWNS = ["Oslo", "Lima", "Pune", "Kobe"]
NAMES = ["cat", "dog", "eel"]


def table(seed, batches, gaps):
    """With `gaps`, some rows lack a town or have no tags."""
    random, count = np.random.RandomState(seed), batches * ROWS
    tags = random.choice(["a", "b", "c", "d", "e", ""], (count, 3))
    if not gaps:
        tags[:, 0] = random.choice(["a", "b"], count)
    x = random.randn(count, 2).astype(np.float32)
    features = {
        "x": x,
        "age": random.uniform(0, 3, count),
        "town": random.choice(TOWNS + ["", "Bonn"] * gaps, count),
        "job": random.randint(0, 30, count),
        "tags": tags,
        "weight": random.uniform(0, 2, count).astype(np.float32),
        "pair": random.uniform(0, 2, (count, 2)).astype(np.float32),
    }
    score = x[:, 0] + (features["town"] == "Oslo") + 0.5 * random.randn(count)
    classes = np.digitize(score, [-0.4, 0.6])
    return features, {
        "binary": (score > 0.4).astype(np.int32),
        "soft": np.clip(score, 0, 1),
        "word": np.where(score > 0.4, "yes", "no"),
        "class": classes[:, None],
        "name": np.array(NAMES)[classes],
        "number": score,
        "numbers": np.stack([score, x[:, 1]], 1),
        "count": np.round(np.exp(score / 2)),
        "marks": (np.stack([score, x[:, 1], -score], 1) > 0.3).astype(np.int64),
    }


def labelled(labels, key):
    """The labels of one key, or a dict of those of several."""
    if isinstance(key, list):
        return {each: labelled(labels, each) for each in key}
    if key != "names":
        return labels[key]
    marked = np.argwhere(labels["marks"])
    return tf.SparseTensor(marked, np.array(NAMES)[marked[:, 1]], labels["marks"].shape)


def columns():
    """The wide and the deep ones."""
    x, age = fc.numeric_column("x", (2,)), fc.numeric_column("age")
    town = fc.categorical_column_with_vocabulary_list("town", TOWNS)
    job = fc.categorical_column_with_identity("job", 30)
    tags = fc.categorical_column_with_hash_bucket("tags", 11)
    ages = fc.bucketized_column(age, [0.5, 1.0, 2.0])
    rare = fc.indicator_column(fc.categorical_column_with_hash_bucket("job", 17, tf.int64))
    wide = [x, age, town, job, tags, ages, rare, fc.crossed_column([ages, "job"], 19)]
    embedded = [fc.embedding_column(job, 3), fc.embedding_column(tags, 3, "sqrtn")]
    return wide, [x, ages, fc.indicator_column(town), *embedded]


class Case:
    """`make(E, K, wide, deep, **common)` gets the estimators and Keras 2's or 3's optimizers."""

    def __init__(self, label, make, gaps=True, tf1=False):
        self.label, self._make, self._gaps, self.is_tf1 = label, make, gaps, tf1

    def make(self, estimators, optimizers, **common):
        return self._make(estimators, optimizers, *columns(), **common)

    def input_fn(self, seed, batches, first=0, rows=ROWS):
        features, labels = table(seed, batches, self._gaps)

        def input_fn():
            whole = features, labelled(labels, self.label)
            return tf.data.Dataset.from_tensor_slices(whole).batch(rows).skip(first)

        return input_fn

    def train_fn(self, first=0):
        return self.input_fn(0, STEPS, first)

    def test_fn(self):
        return self.input_fn(1, 5, rows=25)  # The last batch is short.


SIX = {
    "LinearClassifier": Case(
        "word",
        lambda E, K, wide, deep, **common: E.LinearClassifier(
            [*wide, deep[-1]],
            label_vocabulary=["no", "yes"],
            weight_column="weight",
            sparse_combiner="sqrtn",
            **common,
        ),
        gaps=False,
    ),
    "LinearRegressor": Case(
        "numbers",
        lambda E, K, wide, deep, **common: E.LinearRegressor(
            wide, label_dimension=2, weight_column="pair", loss_reduction="sum", **common
        ),
    ),
    "DNNClassifier": Case(
        "name",
        lambda E, K, wide, deep, **common: E.DNNClassifier(
            [6, 4], deep, n_classes=3, label_vocabulary=NAMES, batch_norm=True, **common
        ),
    ),
    "DNNRegressor": Case(
        "number",
        lambda E, K, wide, deep, **common: E.DNNRegressor(
            [5], deep, optimizer="Adam", activation_fn=tf.nn.tanh, **common
        ),
    ),
    "DNNLinearCombinedClassifier": Case(
        "binary",
        lambda E, K, wide, deep, **common: E.DNNLinearCombinedClassifier(
            linear_feature_columns=wide, dnn_feature_columns=deep, dnn_hidden_units=[6, 4], **common
        ),
    ),
    "DNNLinearCombinedRegressor": Case(
        "numbers",
        lambda E, K, wide, deep, **common: E.DNNLinearCombinedRegressor(
            linear_feature_columns=wide,
            linear_optimizer=lambda: K.Ftrl(
                0.1,
                l1_regularization_strength=0.05,
                l2_regularization_strength=0.1,
                beta=0.1,
            ),
            dnn_feature_columns=deep,
            dnn_optimizer=lambda: K.Adagrad(0.1),
            dnn_hidden_units=[5],
            label_dimension=2,
            weight_column=fc.numeric_column("weight", normalizer_fn=tf.sqrt),
            linear_sparse_combiner="mean",
            **common,
        ),
    ),
}


def both_sides(optimizer, label="binary", tf1=False, **options):
    """A wide and deep model with one kind of optimizer on both sides."""

    def make(E, K, wide, deep, **common):
        chosen = optimizer if isinstance(optimizer, str) else lambda: optimizer(K)
        return E.DNNLinearCombinedClassifier(
            None, wide, chosen, deep, chosen, [4], **options, **common
        )

    return Case(label, make, gaps=False, tf1=tf1)


def in_tf1(optimizer, reduction="weighted_sum"):
    return both_sides(
        lambda K: optimizer(), tf1=True, loss_reduction=reduction, weight_column="weight"
    )


def _falling():
    return tf.keras.optimizers.schedules.ExponentialDecay(0.1, 5, 0.5)


def _falling_in_tf1():
    return TF1.exponential_decay(0.05, TF1.get_global_step(), 5, 0.5)


OTHERS = {
    "named SGD": Case(
        "number", lambda E, K, w, d, **c: E.DNNRegressor([], d, optimizer="SGD", **c)
    ),
    "named RMSProp": both_sides("RMSProp", "soft"),
    "many columns": Case(
        "class",
        lambda E, K, wide, deep, **common: E.LinearClassifier(
            [fc.crossed_column(["job", *["town"] * n], 3) for n in range(1, 31)],
            n_classes=3,
            optimizer=None,
            **common,
        ),
        gaps=False,
    ),
    "Adagrad from zero": both_sides(lambda K: K.Adagrad(0.01, 0.0, 1e-3)),
    "Adam with amsgrad": both_sides(lambda K: K.Adam(0.01, 0.8, 0.9, 1e-3, True)),
    "Adadelta": both_sides(lambda K: K.Adadelta(1.0)),
    "Ftrl on a schedule": both_sides(lambda K: K.Ftrl(_falling(), -0.6), "class", n_classes=3),
    "Ftrl with shrinkage": both_sides(
        lambda K: K.Ftrl(0.1, l2_shrinkage_regularization_strength=0.1)
    ),
    "RMSprop centered": both_sides(lambda K: K.RMSprop(0.01, centered=True, epsilon=1e-3)),
    "RMSprop with momentum": both_sides(lambda K: K.RMSprop(0.01, momentum=0.5, centered=True)),
    "SGD with momentum": both_sides(lambda K: K.SGD(_falling(), 0.9, True)),
    "clipnorm": both_sides(lambda K: K.SGD(0.5, clipnorm=0.05)),
    "clipvalue": both_sides(lambda K: K.SGD(0.5, clipvalue=0.02)),
    "global_clipnorm": both_sides(lambda K: K.SGD(0.5, global_clipnorm=0.2)),
    "TF1 Adagrad": in_tf1(lambda: TF1.AdagradOptimizer(_falling_in_tf1())),
    "TF1 Adam": in_tf1(lambda: TF1.AdamOptimizer(0.01), "weighted_mean"),
    "TF1 Adadelta": in_tf1(lambda: TF1.AdadeltaOptimizer(1.0)),
    "TF1 Ftrl": in_tf1(lambda: TF1.FtrlOptimizer(0.1, l1_regularization_strength=0.1, beta=0.2)),
    "TF1 GradientDescent": in_tf1(
        lambda: TF1.GradientDescentOptimizer(0.1), "weighted_sum_by_nonzero_weights"
    ),
    "TF1 Momentum": in_tf1(
        lambda: TF1.MomentumOptimizer(_falling_in_tf1(), 0.9), "weighted_sum_over_batch_size"
    ),
    "TF1 ProximalAdagrad": in_tf1(lambda: TF1.ProximalAdagradOptimizer(0.05, 0.1, 0.01, 0.1)),
    "TF1 ProximalGradientDescent": in_tf1(
        lambda: TF1.ProximalGradientDescentOptimizer(0.01, 0.01, 0.1)
    ),
    "TF1 RMSProp": in_tf1(lambda: TF1.RMSPropOptimizer(0.01, 0.8, 0.1)),
}


def _huber(labels, logits, features):
    return tf.minimum(tf.abs(logits - labels), tf.square(logits - labels)) * features["pair"]


def _six_heads(E):
    heads = [
        E.BinaryClassHead("weight", [0.3, 0.6], ["no", "yes"], name="word"),
        E.MultiClassHead(3, label_vocabulary=NAMES, name="name"),
        E.MultiLabelHead(3, classes_for_class_based_metrics=[1], name="marks"),
        E.RegressionHead(2, "pair", loss_fn=_huber, inverse_link_fn=tf.tanh, name="numbers"),
        E.LogisticRegressionHead(name="soft"),
        E.PoissonRegressionHead(weight_column="weight", name="count"),
    ]
    return E.MultiHead(heads, [1.0, 0.5, 2.0, 1.0, 3.0, 0.25])


def _own_head(E):
    class Doubled(E.RegressionHead):
        def loss(self, labels, logits, features=None, mode=None, regularization_losses=None):
            return 2 * super().loss(labels, logits, features, mode, regularization_losses)

    return Doubled()


def function_heads(E):
    """Those of `tf.contrib.estimator`. TensorFlow 2.15 keeps three of them, under private names."""
    if E.__name__.startswith("tfext"):
        return E.contrib
    from tensorflow_estimator.python.estimator.canned import head

    return types.SimpleNamespace(
        binary_classification_head=head._binary_logistic_head_with_sigmoid_cross_entropy_loss,
        multi_class_head=head._multi_class_head_with_softmax_cross_entropy_loss,
        regression_head=head._regression_head,
    )


def in_a_model_fn(label, make_head, training, tf1=False):
    """`training(K, variables)` gives the arguments that make the head's train_op."""

    def make(E, K, wide, deep, **common):
        def model_fn(features, labels, mode):
            head = make_head(E)
            kernel = tf.compat.v1.get_variable("kernel", [2, head.logits_dimension])
            arguments = training(K, [kernel]) if mode == "train" else {}
            logits, penalty = features["x"] @ kernel, 0.1 * tf.nn.l2_loss(kernel)
            return head.create_estimator_spec(
                features, mode, logits, labels, regularization_losses=[penalty], **arguments
            )

        return E.Estimator(model_fn, **common)

    return Case(label, make, tf1=tf1)


def _with_keras_2(K, variables):
    optimizer = K.Adagrad(0.1)
    optimizer.iterations = TF1.get_global_step()
    return {"optimizer": optimizer, "trainable_variables": variables}


def _of_logit_functions(E, K, wide, deep, **common):
    def model_fn(features, labels, mode):
        with tf.compat.v1.variable_scope("deep"):
            build = E.experimental.dnn_logit_fn_builder
            logits = build(1, [3], deep[:4], tf.tanh, None, None, False)(features, mode)
        logits += E.experimental.linear_logit_fn_builder(1, wide[:3])(features)
        head = function_heads(E).regression_head(loss_reduction="weighted_sum")
        optimizer = TF1.AdagradOptimizer(0.1)
        return head.create_estimator_spec(features, mode, logits, labels, optimizer)

    return E.Estimator(model_fn, **common)


def _halves():
    return tf.compat.v1.fixed_size_partitioner(2)


def of_tf1(label, make):
    return Case(label, make, gaps=False, tf1=True)


HEADS = {
    "six heads": Case(
        ["word", "name", "marks", "numbers", "soft", "count"],
        lambda E, K, wide, deep, **common: E.DNNLinearCombinedEstimator(
            _six_heads(E), None, wide[:3], "Ftrl", deep, "Adam", [4], **common
        ),
    ),
    "sparse labels": Case(
        "names",
        lambda E, K, wide, deep, **common: E.DNNEstimator(
            E.MultiLabelHead(3, "weight", [0.5], NAMES, "sum", None, ["dog"]), [4], deep, **common
        ),
    ),
    "counts": Case(
        "count",
        lambda E, K, wide, deep, **common: E.LinearEstimator(
            E.PoissonRegressionHead(compute_full_loss=False), wide[:5], **common
        ),
    ),
    "own head": Case(
        "number", lambda E, K, wide, deep, **c: E.DNNEstimator(_own_head(E), [3], deep, **c)
    ),
    "heads in a model_fn": in_a_model_fn(
        ["word", "name", "marks", "numbers", "soft", "count"], _six_heads, _with_keras_2
    ),
    "v1 head in a model_fn": in_a_model_fn(
        "binary",
        lambda E: function_heads(E).binary_classification_head(
            "weight", [0.4], loss_reduction="weighted_sum", name="sold"
        ),
        lambda K, variables: {"optimizer": TF1.AdamOptimizer(0.05)},
        tf1=True,
    ),
    "v1 LinearClassifier": of_tf1(
        "word",
        lambda E, K, wide, deep, **common: E.LinearClassifier(
            wide, None, 2, "weight", ["no", "yes"], partitioner=_halves(), **common
        ),
    ),
    "v1 LinearRegressor": of_tf1(
        "numbers", lambda E, K, wide, deep, **c: E.LinearRegressor(wide[:5], None, 2, **c)
    ),
    "v1 DNNClassifier": of_tf1(
        "class",
        lambda E, K, wide, deep, **common: E.DNNClassifier(
            ["5", "4"], deep, n_classes=3, batch_norm=True, **common
        ),
    ),
    "v1 DNNRegressor": of_tf1(
        "number",
        lambda E, K, wide, deep, **common: E.DNNRegressor(
            [4], deep, optimizer="RMSProp", input_layer_partitioner=_halves(), **common
        ),
    ),
    "v1 DNNLinearCombinedClassifier": of_tf1(
        "binary",
        lambda E, K, wide, deep, **common: E.DNNLinearCombinedClassifier(
            None, wide, dnn_feature_columns=deep, dnn_hidden_units=[4], **common
        ),
    ),
    "v1 DNNLinearCombinedRegressor": of_tf1(
        "number",
        lambda E, K, wide, deep, **common: E.DNNLinearCombinedRegressor(
            None, wide[:5], "SGD", deep, "Adam", [4], **common
        ),
    ),
    "v1 DNNEstimator": of_tf1(
        "name",
        lambda E, K, wide, deep, **common: E.DNNEstimator(
            function_heads(E).multi_class_head(3, None, NAMES, "weighted_sum_over_batch_size"),
            [4],
            deep,
            **common,
        ),
    ),
    "v1 LinearEstimator": of_tf1(
        "number",
        lambda E, K, wide, deep, **common: E.LinearEstimator(
            function_heads(E).regression_head("weight", 1, "weighted_mean"),
            wide[:5],
            optimizer=lambda: TF1.AdagradDAOptimizer(0.1, TF1.get_global_step(), 0.1, 0.01, 0.1),
            **common,
        ),
    ),
    "v1 baseline": of_tf1("numbers", lambda E, K, w, d, **c: E.BaselineRegressor(None, 2, **c)),
    "v1 logit functions": of_tf1("number", _of_logit_functions),
    "Keras 2's Adamax": both_sides(lambda K: K.Adamax(0.01)),
}
CASES = SIX | OTHERS | HEADS


def examples():
    """Serialized rows of the test data."""
    features, _ = table(1, 1, gaps=False)
    serialized = []
    for row in range(ROWS):
        example = tf.train.Example()
        stored = example.features.feature
        stored["x"].float_list.value.extend(features["x"][row])
        stored["age"].float_list.value.append(features["age"][row])
        stored["job"].int64_list.value.append(features["job"][row])
        stored["town"].bytes_list.value.append(features["town"][row].encode())
        stored["tags"].bytes_list.value.extend(tag.encode() for tag in features["tags"][row] if tag)
        serialized.append(example.SerializeToString())
    return serialized


def results(model, case):
    """All that the trained model tells, as arrays by name."""
    # TensorFlow 1 cannot read the optimizer's state for one partition of a variable.
    names = [name for name in model.get_variable_names() if not re.search(r"/(part|t)_\d", name)]
    found = {f"variable {name}": model.get_variable_value(name) for name in names}
    found |= {f"metric {name}": value for name, value in model.evaluate(case.test_fn()).items()}
    rows = list(model.predict(case.test_fn()))
    found |= {f"prediction {key}": np.stack([row[key] for row in rows]) for key in rows[0]}
    return {name: _plain(value) for name, value in found.items()}


def served(model, estimators, folder):
    """What a client of the export sees: each signature's description, and its answers."""
    spec = {
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "age": tf.io.FixedLenFeature([1], tf.float32),
        "job": tf.io.VarLenFeature(tf.int64),
        "town": tf.io.VarLenFeature(tf.string),
        "tags": tf.io.VarLenFeature(tf.string),
    }
    receiver_fn = estimators.export.build_parsing_serving_input_receiver_fn(spec)
    path, found = model.export_saved_model(folder, receiver_fn), {}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
        for name, signature in graph.signature_def.items():
            if name.startswith("__"):
                continue
            [(key, given)] = signature.inputs.items()
            found[f"signature {name}"] = f"{signature.method_name} of {key}, {given.name}"
            for key, output in signature.outputs.items():
                found[f"shape {name} {key}"] = [each.size for each in output.tensor_shape.dim]
                found[f"answer {name} {key}"] = session.run(output.name, {given.name: examples()})
    return {name: _plain(value) for name, value in found.items()}


def surface(owner, prefix=""):
    """The public names below a module, each with its arguments and their plain defaults."""
    found = {}
    for name in dir(owner):
        if name.startswith("_") and name not in ("_replace", "_asdict", "_fields"):
            continue
        value = getattr(owner, name)
        found[prefix + name] = arguments(value)
        if inspect.ismodule(owner) and (inspect.ismodule(value) or inspect.isclass(value)):
            found |= surface(value, f"{prefix}{name}.")
    return found


def arguments(value):
    if inspect.isclass(value):
        value = value.__new__ if issubclass(value, tuple) else value.__init__
    if not inspect.isfunction(value):
        return None
    return [
        f"{name}={each.default!r}" if isinstance(each.default, str | float | int | None) else name
        for name, each in inspect.signature(value).parameters.items()
        if name not in ("self", "cls", "_cls")
    ]


def _plain(value):
    array = np.asarray(value)
    return array.astype(bytes) if array.dtype == object else array
