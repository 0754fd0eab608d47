"""Records what the programs print on the real Estimator: python -m ... record_programs FILE.zip

The archive also holds the first checkpoint of those whose first weights are random.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("programs")
DATA = FOLDER.parents[3] / "shared" / "data"


class Program(NamedTuple):
    command: str
    is_v1: bool = False
    is_random: bool = True

    def arguments(self, model_dir):
        return [each.format(model_dir=model_dir, data=DATA) for each in self.command.split()]


PROGRAMS = {
    "census": Program("census.py {model_dir} {data}"),
    "deep_fm": Program("deep_fm.py --model_dir {model_dir} --v1 0.1"),
    "hours": Program("hours.py {model_dir} {data}", is_random=False),
    "iris": Program("iris.py {model_dir}"),
    "scheduled": Program("scheduled.py {model_dir}", is_random=False),
    "two_tasks": Program("-m two_tasks.task --model_dir={model_dir} --hidden_units=5,3", True),
    "wide_and_deep_v1": Program("wide_and_deep_v1.py {model_dir}", True),
}


def record(name, program, scratch, folder):
    sources = shutil.copytree(FOLDER, scratch / "programs")
    if program.is_v1:  # TensorFlow 2.15's own way to run such a program.
        for path in sources.rglob("*.py"):
            v1 = "import tensorflow.compat.v1 as tf; tf.disable_v2_behavior()"
            text = re.sub("(?m)^import tensorflow as tf$", v1, path.read_text())
            path.write_text(
                text.replace("tensorflow.python.est", "tensorflow_estimator.python.est")
            )
    model_dir = scratch / "model_dir"
    command = [sys.executable, *program.arguments(model_dir)]
    printed = subprocess.run(command, cwd=sources, check=True, stdout=subprocess.PIPE).stdout
    (folder / f"{name}.json").write_bytes(printed)
    if program.is_random:
        (folder / name).mkdir()
        for pattern in ["model.ckpt-0.index", "model.ckpt-0.data-*"]:
            for path in model_dir.glob(pattern):
                shutil.copy(path, folder / name)
        (folder / name / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-0"\n')


def main():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    with tempfile.TemporaryDirectory() as folder:
        for name, program in PROGRAMS.items():
            with tempfile.TemporaryDirectory() as scratch:
                record(name, program, Path(scratch), Path(folder))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main()
