import gc
import inspect
import json
import math
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

from tfext import Config


def next_line():
    return f"test_record.py:{inspect.currentframe().f_back.f_lineno + 1}"


def test_the_tree_shows_what_was_read_and_where_it_was_set():
    c = Config({"rate": 0.1, "never_read": 0}, overrides="*/b/bias=True")
    with tf.name_scope("a"):
        line = next_line()
        c.update(units=8)
        with tf.name_scope("b"):
            c["units"], c["bias"]
        c["units"]
    with tf.name_scope("z"):
        c["rate"]
    assert str(c.record()).splitlines() == [
        "(root)",
        "├─ a/",
        f"│  ├─ units = 8       {line}",
        "│  └─ b/",
        f"│     ├─ units = 8    {line}, in a",
        "│     └─ bias = True  override */b/bias",
        "└─ z/",
        "   └─ rate = 0.1      initial values",
    ]
    assert json.loads(c.record().to_json()) == {"a/units": 8, "a/b/bias": True, "rate": 0.1}


def test_an_empty_record():
    record = Config({"a": 1}).record()
    assert (len(record), json.loads(record.to_json())) == (0, {})
    assert "nothing" in str(record)


@pytest.mark.versions
def test_traced_code_is_located_in_its_source():
    c = Config()

    def traced():
        c.set_default("a", tf.zeros((2, 3)))
        c["b"] = tf.nn.relu
        c.to_dict()

    tf.function(traced)()
    first = traced.__code__.co_firstlineno
    assert [(read.set_by, read.text) for read in c.record()] == [
        (f"test_record.py:{first + 1}", "<SymbolicTensor (2, 3) float32>"),
        (f"test_record.py:{first + 2}", "<relu>"),
    ]


def test_names_and_values_stay_text():
    c, name = Config(), "<b>&\x1b[2J\n"
    with tf.name_scope(name):
        c["<i>"] = "</table><script>"
        c["<i>"]
    cells = ElementTree.fromstring(c.record()._repr_html_()).findall("table/tbody/tr/td")
    shown = r"<b>&\x1b[2J\n"
    assert ["".join(cell.itertext()) for cell in cells[:4]] == [
        shown,
        "<i>",
        "'</table><script>'",
        shown,
    ]
    assert str(c.record()).splitlines()[1] == f"└─ {shown}/"


def test_json_keeps_odd_names_and_exact_types():
    values = [(3, 3), [(1,)], {1: 2}, set(), {4}, b"x", -math.inf, math.nan, 1.0, True, None, "1"]
    values += ["é\n", {"__literal__": "1"}, list(range(100))]
    keys = [f"a/b*=\\ {number}" for number in range(len(values))]
    c = Config()
    with tf.name_scope("*"):
        c.update(zip(keys, values, strict=True))
        c.to_dict()
    text = c.record().to_json()
    for source in [text, json.loads(text, parse_constant=pytest.fail)]:
        replay = Config(overrides=source)
        with tf.name_scope("*"):
            assert repr([replay[key] for key in keys]) == repr(values)
        with tf.name_scope("other"):
            assert not replay


@pytest.mark.filterwarnings("error")
def test_json_leaves_to_the_code_what_an_override_would_get_wrong():
    def model(c):
        with tf.name_scope("a"):
            c["activation"] = tf.nn.relu
            narrow = c["units"]
            c["units"] = 2 * narrow
            return narrow, c["units"], c["activation"]

    c = Config({"units": 8})
    model(c)
    assert model(Config(overrides=c.record().to_json())) == (8, 16, tf.nn.relu)


def test_numpy_scalars_are_recorded_as_numbers():
    c = Config({"rate": np.float64(0.1), "units": np.int32(8)})
    c.to_dict()
    assert json.loads(c.record().to_json()) == {"rate": 0.1, "units": 8}


@pytest.mark.versions
def test_a_module_looking_for_its_variables_reads_nothing():
    module, variable = tf.Module(), tf.Variable(1.0)
    module.c = Config({"v": variable}, overrides="typo=1")
    assert module.variables[0] is variable
    assert (len(module.c.record()), module.c.unused_overrides()) == (0, ["typo"])


def test_json_warns_of_inputs_that_it_cannot_hold():
    c = Config({"activation": tf.nn.relu, "rate": 1})
    c.to_dict()
    c["rate"] = 2
    c["rate"]
    with pytest.warns(UserWarning, match=r"\['activation', 'rate'\]"):
        assert json.loads(c.record().to_json()) == {}


def test_a_loop_takes_no_more_memory():
    c = Config(overrides="*/b/k=1")

    def memory_after(steps):
        for step in range(steps):
            with tf.name_scope("a"), tf.name_scope("b"):
                c["step"] = step
                c["step"], c["k"], c.get("absent")
        gc.collect()  # Also empties the free lists, which hold up to 2,000 dead tuples.
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*tfext*")])
        return sum(trace.size for trace in snapshot.traces)

    tracemalloc.start()
    try:
        early, late = memory_after(200), memory_after(2000)
    finally:
        tracemalloc.stop()
    assert 0 < late < early + 8_000  # One pointer kept per step would be 16,000.
    assert [(read.key, read.text, read.varied) for read in c.record()] == [
        ("step", "1999", True),
        ("k", "1", False),
    ]
