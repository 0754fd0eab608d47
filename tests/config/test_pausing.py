"""Tasks and generators that pause inside a scope."""

import asyncio
import contextlib
import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tfext import Config
from tfext.config import _scopes

pytestmark = pytest.mark.versions


@pytest.fixture
def c():
    with tf.name_scope(""):  # Puts back TensorFlow's own name, which pausing leaves in disorder.
        yield Config({"k": "root"})


def look(c):
    return c.scope, c["k"]


def steps(c, name):
    with tf.name_scope(name):
        c["k"] = name
        yield look(c)
        with tf.name_scope("inner"):
            yield look(c)
        yield look(c)
    yield look(c)


def test_tasks_start_from_their_parents_scopes_and_keep_their_own(c):
    async def task(name):
        seen = [look(c)]
        with tf.name_scope(name):
            c["k"] = name
            await asyncio.sleep(0)
            return [*seen, look(c), await asyncio.to_thread(look, c)]

    async def main():
        with tf.name_scope("main"):
            c["k"] = "main"
            return await asyncio.gather(task("a"), task("b")), look(c)

    expected = [[("main", "main"), *[(f"main/{name}", name)] * 2] for name in "ab"]
    assert asyncio.run(main()) == (expected, ("main", "main"))
    assert look(c) == ("", "root")


@pytest.mark.parametrize("seed", range(5))
def test_generators_in_any_order_see_what_each_sees_alone(c, seed):
    running = {name: steps(c, name) for name in "abc"}
    seen = {name: [] for name in running}
    for name in random.Random(seed).sample("abc" * 4, 12):
        seen[name].append(next(running[name]))
        assert look(c) == ("", "root")
    assert seen == {n: [(n, n), (f"{n}/inner", n), (n, n), ("", "root")] for n in running}


def test_a_generator_keeps_its_scope_wherever_it_is_resumed(c):
    paused = steps(c, "g")
    with tf.name_scope("first"):
        assert next(paused) == ("first/g", "g")
    with tf.name_scope("second"), ThreadPoolExecutor(1) as pool:
        c["k"] = "second"
        assert pool.submit(next, paused).result() == ("first/g/inner", "g")
        assert list(paused) == [("first/g", "g"), ("second", "second")]


def test_async_generators_keep_their_scopes_from_their_caller(c):
    @contextlib.asynccontextmanager
    async def scope(name):
        with tf.name_scope(name):
            yield

    async def source(name):
        async with scope(name):
            c["k"] = name
            for _ in range(2):
                await asyncio.sleep(0)
                yield look(c)

    async def main():
        other, seen = source("b"), []
        async for own in source("a"):
            seen.append((own, await asyncio.ensure_future(anext(other)), look(c)))
        return seen

    assert asyncio.run(main()) == [(("a", "a"), ("b", "b"), ("", "root"))] * 2


def test_a_context_manager_lends_its_scope_to_its_caller_alone(c):
    def helper(name):
        with tf.name_scope(name):
            yield

    @contextlib.contextmanager
    def scope(name):
        yield from helper(name)

    def source():
        with scope("g"), contextlib.ExitStack() as stack:
            tuple(stack.enter_context(tf.name_scope(name)) for name in "xy")
            yield c.scope

    for _ in range(50):  # Python rewrites the instructions of code that runs often.
        with scope("a"):
            assert [(inside, c.scope) for inside in source()] == [("a/g/x/y", "a")]
        assert c.scope == ""


def test_a_generator_may_run_an_event_loop(c):
    async def task(name):
        with tf.name_scope(name):
            await asyncio.sleep(0)
            return c.scope

    async def main():
        return await asyncio.gather(task("a"), task("b"))

    def source():
        with tf.name_scope("g"):
            yield asyncio.run(main())

    assert list(source()) == [["g/a", "g/b"]]


def test_an_abandoned_generator_releases_its_values(c):
    class Owner:
        def source(self):
            with tf.name_scope("g"):
                c["k"] = tf.Module()
                yield weakref.ref(c["k"])

    owner = Owner()
    owner.paused = owner.source()
    value = next(owner.paused)
    assert value() is not None
    del owner
    gc.collect()
    gc.collect()
    assert value() is None


def test_a_python_whose_frames_read_otherwise_is_refused(monkeypatch):
    _scopes._check_this_python()
    monkeypatch.setattr(_scopes, "_is_awaiting", lambda frame: False)
    with pytest.raises(RuntimeError, match="cannot follow generators"):
        _scopes._check_this_python()
