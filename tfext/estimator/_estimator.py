"""`Estimator`."""

from typing import Any

from tfext.estimator._base import BaseEstimator


class Estimator(BaseEstimator):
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

    def __new__(cls, *args: Any, **kwargs: Any) -> "Estimator":
        if cls.__abstractmethods__:
            raise NotImplementedError(
                "An Estimator with its own model_fn is not supported. Write the model in Keras, "
                "with tfext.layers.DenseFeatures for input_layer, and move its weights with "
                "tfext.migrate.load_weights."
            )
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
