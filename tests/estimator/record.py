"""Records what the real Estimator does: python -m tests.estimator.record FILE.zip [HEADS]

For each case, or each of the group named, the archive holds the model_dir after half of the steps
and the results after all. It also lists the public names.
"""

import json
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
    if name not in cases.OTHERS:
        results |= cases.served(model, estimators, str(scratch / "served"))
    np.savez(folder / f"{name}.npz", **results)


def main():
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as folder:
        for name, case in getattr(cases, (sys.argv[2:] or ["CASES"])[0]).items():
            print(name, flush=True)
            record(name, case, Path(scratch), Path(folder))
        names = {"v2": cases.surface(tf.estimator), "v1": cases.surface(tf.compat.v1.estimator)}
        Path(folder, "names.json").write_text(json.dumps(names))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main()
