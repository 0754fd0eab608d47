"""Every public callable documents its arguments itself, and has an example that runs."""

import dataclasses
import doctest
import inspect
import re

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tests.test_public_api import is_ours, public

NAMES = {"keras": keras, "np": np, "pa": pa, "tf": tf, "tfext": tfext, "fc": tfext.feature_column}
# Keras and Python call these themselves, and document them.
HOOKS = {*dir(keras.Model), *dir(keras.optimizers.Adam), *dir(dict), "call"} - {"compile"}
EVERYTHING = dict([*public(), *public(tfext.config, "tfext.config")])


def own_doc(value):
    """Not a parent's docstring, nor the signature that a dataclass gives itself."""
    doc = inspect.cleandoc(value.__doc__ or "")
    return "" if isinstance(value, type) and doc.startswith(f"{value.__name__}(") else doc


def faults(value, owner=None):
    doc = own_doc(value)
    if not doc:
        return ["no docstring"]
    if not callable(value):
        return []
    function = value.__init__ if isinstance(value, type) else value
    names = inspect.signature(function).parameters.keys() - {"self"} if is_ours(function) else []
    section = "".join(re.findall(r"^Args:\n((?: .*\n?)+)", doc, re.MULTILINE))
    found = [f"no {n}" for n in sorted(names) if not re.search(rf"^ +\**{n}:", section, re.M)]
    classes = [base for base in getattr(owner, "__mro__", ()) if is_ours(base)]
    is_shown = any(re.search(rf"(>>>|\.\.\.) .*\b{value.__name__}\(", own_doc(c)) for c in classes)
    return found if ">>> " in doc or is_shown else [*found, "no example"]


def is_of_an_interface(owner, name):
    """Whether a member only implements one that `Head` or TensorFlow's hooks document."""
    interfaces = [tfext.estimator.Head, tf.compat.v1.train.SessionRunHook]
    return any(each in owner.__mro__[1:] and name in vars(each) for each in interfaces)


def test_a_dataclass_or_subclass_cannot_borrow_its_docstring():
    @dataclasses.dataclass
    class Plain:
        size: int

    class Child(tfext.layers.DenseFeatures):
        pass

    assert faults(Plain) == faults(Child) == ["no docstring"]
    Child.__doc__ = "A layer.\n\nArgs:\n    name: Its name."
    assert {"no fuse", "no example"} <= set(faults(Child))
    assert "no name" not in faults(Child)


def test_every_public_name_is_documented():
    found = {}
    for path, value in EVERYTHING.items():
        parent, _, name = path.rpartition(".")
        owner = EVERYTHING.get(parent)
        if not (isinstance(owner, type) and (name in HOOKS or is_of_an_interface(owner, name))):
            found[path] = faults(value, owner)
    assert [f"{path}: {', '.join(each)}" for path, each in found.items() if each] == []


EXAMPLES = {own_doc(v): path for path, v in EVERYTHING.items() if ">>> " in own_doc(v)}


@pytest.mark.parametrize("doc", EXAMPLES, ids=EXAMPLES.get)
def test_example_runs(doc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(doc, NAMES, EXAMPLES[doc], None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(test, out=report.append).failed, "".join(report)
