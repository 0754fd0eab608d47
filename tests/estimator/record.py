"""Records what the real Estimator does with each case: python -m tests.estimator.record FILE.zip

For each, the archive holds the model_dir after half of the steps, and the results after all.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.estimator import cases


def record(name, case, scratch, folder):
    estimators = tf.compat.v1.estimator if case.is_tf1 else tf.estimator
    config = estimators.RunConfig(str(scratch / name), tf_random_seed=1)
    model = case.make(estimators, tf.keras.optimizers.legacy, config=config)
    model.train(case.train_fn(), steps=cases.STEPS // 2)
    bulky = shutil.ignore_patterns("*.meta", "*.pbtxt", "events.*")
    shutil.copytree(model.model_dir, folder / name, ignore=bulky)
    # A run that finds the data at its end would still decay Adam's and RMSprop's averages.
    model.train(case.train_fn(first=cases.STEPS // 2), max_steps=cases.STEPS)
    results = cases.results(model, case)
    if name in cases.SIX:
        results |= cases.served(model, estimators, str(scratch / "served"))
    np.savez(folder / f"{name}.npz", **results)


def main():
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as folder:
        for name, case in cases.CASES.items():
            print(name, flush=True)
            record(name, case, Path(scratch), Path(folder))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main()
