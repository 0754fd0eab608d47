"""Choosing rows from a partitioned lake, against Arrow's own filter over the same rows."""

import collections
import datetime
import itertools
import random

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
import tensorflow as tf

from tests.data.files import WRITERS, batches, collect, fault, ids, integer, scalars, text, write
from tfext import feature_column as fc
from tfext._columns import fields
from tfext._reading import Selection, scan
from tfext._reading.formats.arrays import as_list
from tfext.data import Csv, Parquet, make_input_fn, profile, read
from tfext.layers import DenseFeatures

ID = [integer("id")]
field = pc.field
CONDITIONS = [
    field("day") > 1,
    field("day").isin([1, 10]),
    field("day").is_null(),
    field("land") == "New York",
    field("land") != "a/b",
    field("id") < 40,
    field("id") >= 95.5,
    field("x") > 0.5,
    field("x") != 0.25,
    field("x").is_valid(),
    field("user").isin([3, 4, None]),
    field("user") + 1 > field("day"),
    pc.starts_with(field("word"), "b"),
]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """A folder for each format, one that mixes them, and the same rows as a table."""
    root, pick = tmp_path_factory.mktemp("lake"), random.Random(0).choice
    numbers, tables = itertools.count(), []
    days = {1: "1", 2: "02", 10: "10", None: "__HIVE_DEFAULT_PARTITION__"}
    for day, (land, spelled) in itertools.product(
        days, {"New York": "New%20York", "a/b": "a%2Fb"}.items()
    ):
        length = pick([5, 16, 30])
        cells = {"x": [None, 0.25, 0.75], "user": [None, *range(12)], "word": ["a", "bb", None]}
        rows = {key: [pick(values) for _ in range(length)] for key, values in cells.items()}
        rows |= {"id": list(itertools.islice(numbers, length))}
        rows |= {"y": [id % 3 // 2 for id in rows["id"]]}
        for name in [*WRITERS, "mixed"]:
            folder = root / name / f"day={days[day]}" / f"land={spelled}"
            folder.mkdir(parents=True)
            write(folder, name if name in WRITERS else pick([*WRITERS]), rows, "part-0")
        tables += pa.table({**rows, "day": [day] * length, "land": [land] * length}).to_pylist()
    return root, pa.Table.from_pylist(tables)


def random_condition(generator):
    first, second = generator.sample(CONDITIONS, 2)
    return generator.choice([first, ~first, first & second, first | second, ~(first & second)])


def chosen(source, **options):
    """The ids, by the pass that `read`, `adapt` and `profile` share, which is quick to start."""
    rows = scan(source, ["id"], options.pop("format", None), Selection(**options)).values(
        fields(ID)
    )
    return [id for batch in rows for id in as_list(batch["id"]).flatten().to_pylist()]


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore:`where` matches no folder")
@pytest.mark.parametrize("name", [*WRITERS, "table"])
def test_where_equals_arrows_filter(lake, name):
    root, table = lake
    generator = random.Random(1)
    for _ in range(3 if name == "tfrecord" else 12):
        where = random_condition(generator)
        got = chosen(table if name == "table" else root / name, where=where)
        assert sorted(got) == table.filter(where)["id"].to_pylist(), where


@pytest.mark.filterwarnings("ignore:`where` matches no folder")
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 30))]
)
def test_each_row_comes_once_under_all_options(lake, seed):
    root, table = lake
    generator = random.Random(seed)
    source, where = root / generator.choice(["parquet", "mixed"]), random_condition(generator)
    count, by = generator.choice([2, 3, 11]), [None, "user", "day"][seed % 3]
    sampling = {"label": "y", "sample": {0: 0.5}, "seed": seed}
    sampled = set(chosen(source, **sampling))
    expected = [row for row in table.filter(where).to_pylist() if row["id"] in sampled]
    options = {"where": where, "split_by": by, **sampling}
    sides = [
        [
            id
            for index in range(count)
            for id in chosen(source, split=split, shard=(index, count), **options)
        ]
        for split in [(0, 0.6), (0.6, 1)]
    ]
    assert sorted(sides[0] + sides[1]) == [row["id"] for row in expected]
    keys = [{row[by or "id"] for row in expected if row["id"] in side} for side in sides]
    assert not keys[0] & keys[1]

    options |= {"split": (0, 0.6), "shard": (0, 2)}
    own = sorted(chosen(source, **options))
    options |= {"shuffle": True, "shuffle_buffer": 8, "batch_size": 3, "epochs": 2}

    def steps(**more):
        return batches(read(source, ID, **options, **more).map(lambda features, *_: features))

    whole = steps()
    assert sorted(sum(whole[: len(whole) // 2], [])) == own
    assert sorted(sum(whole[len(whole) // 2 :], [])) == own
    start = generator.randint(0, len(whole))
    assert steps(start_step=start) == whole[start:]


def test_adapt_and_profile_see_the_rows_of_read(lake):
    source = lake[0] / "parquet"
    options = {"where": field("day") > 1, "split": (0, 0.7), "split_by": "user"}
    options |= {"sample": {"a": {0: 0.5}}, "label": {"a": "y", "b": "id"}, "seed": 3}
    [(features, labels, weights)] = make_input_fn(source, ID, **options)()
    got = features["id"].numpy().ravel().tolist()
    assert labels["b"].numpy().tolist() == got
    assert weights.numpy().tolist() == [1 if y else 2 for y in labels["a"].numpy()]
    column = fc.categorical_column_with_vocabulary_list("id", fc.Vocabulary(), tf.int64)
    assert sorted(fc.adapt(column, source, **options).vocabulary_list) == sorted(got)
    assert profile(source, ID, **options).num_rows == len(got) > 10


@pytest.mark.parametrize("extension", WRITERS)
def test_folders_alone_may_give_the_fields(lake, extension):
    root, table = lake
    got = scalars(read(root / extension, [text("land")], where=field("day") == 10))
    assert got["land"] == table.filter(field("day") == 10)["land"].to_pylist()
    with pytest.raises(ValueError, match="no field 'dya'.*Its folders give 'day', 'land'"):
        read(root / extension, ID, where=field("dya") == 10)


@pytest.mark.versions
def test_what_cannot_match_is_not_read(tmp_path):
    for day in 1, 2, 10:
        (folder := tmp_path / f"day={day}").mkdir()
        path = write(folder, "parquet", {"id": list(range(21)), "day": [day] * 21})
    for day in 1, 2:
        (tmp_path / f"day={day}" / "rows.parquet").write_bytes(b"junk")
    data = bytearray(path.read_bytes())
    middle = pyarrow.parquet.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    data[middle : middle + 20] = b"\xff" * 20
    path.write_bytes(data)
    assert ids(read(tmp_path, ID, where=(field("day") > 2) & (field("id") > 18))) == [19, 20]
    assert "cannot be read" in fault(read(tmp_path, ID, where=field("day") > 2))


def test_a_condition_on_folders_alone_leaves_the_length_known(lake):
    root, table = lake
    dataset = read(root / "parquet", ID, where=field("day") > 1, batch_size=1, split=(0, 0.5))
    assert len(dataset) == len(ids(dataset))
    with pytest.warns(UserWarning, match="matches no folder"):
        assert ids(read(root / "parquet", ID, where=field("day") > 99)) == []


def test_a_files_own_field_outranks_a_folder_of_its_name(tmp_path):
    for run in 1, 2:
        (tmp_path / f"seed={run}").mkdir()
        write(tmp_path / f"seed={run}", "csv", {"id": [run, run + 2], "seed": [1, 2]})
    assert chosen(tmp_path, where=field("seed") == 2) == [3, 4]


@pytest.mark.versions
def test_text_is_compared_as_what_it_is_compared_to(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(
        "id;big;fare;zip;when;paid;a;b\n"
        "0;9007199254740993;9,5;007;2024-01-02;true;9;10\n"
        "1;9007199254740992;10,5;7;2024-01-02T00:30:00+01:00;false;10;9\n"
        "2;;nil;;;;1;1\n"
    )
    format = Csv(decimal=",", missing=["nil"])
    for where, expected in [
        (field("big") == 9007199254740993, [0]),
        (field("big").isin([9007199254740993]), [0]),
        (field("fare") > 10, [1]),
        (field("fare").is_null() & field("zip").is_null(), [2]),
        (field("zip") == "007", [0]),
        (field("when") >= datetime.date(2024, 1, 2), [0]),
        (field("when").isin([datetime.date(2024, 1, 2)]), [0]),
        (pc.hour(field("when")) == 23, [1]),
        (field("paid"), [0]),
        (field("a").cast(pa.int64()) < field("b"), [0]),
    ]:
        assert chosen(path, where=where, format=format) == expected, where
    with pytest.raises(ValueError, match="both are text.*cast"):
        chosen(path, where=field("a") < field("b"))
    with pytest.raises(ValueError, match="row 3: 'fare' has the value 'nil'.*missing=\\['nil'\\]"):
        chosen(path, where=field("fare") > 1, format=Csv(decimal=","))
    assert chosen(
        path, where=(field("id") < 2) & (field("fare") > 10), format=Csv(decimal=",")
    ) == [1]


@pytest.mark.versions
def test_bounds_never_hide_a_row(tmp_path):
    moments = pa.array([1, 2, 1001, 1002], pa.timestamp("ns"))
    table = pa.table(
        {
            "id": range(4),
            "x": [1.0, float("nan"), 1.0, 2.0],
            "text": ["10", "9", "100", "2"],
            "unsigned": pa.array([1, 2**63, 2, 3], pa.uint64()),
            "moment": moments,
            "user": [{"age": 1}, None, {"age": 30}, {"age": None}],
            "tags": [["a"], ["a", "b"], [], None],
        }
    )
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=2)
    for where in [
        field("x").is_null(nan_is_null=True),
        field("unsigned") > pa.scalar(5, pa.uint64()),
        field("moment") > moments[0],
        field("user", "age") > 18,
        field("user", "age").is_null(),
        pc.list_value_length(field("tags")) == 2,
    ]:
        assert chosen(tmp_path, where=where) == table.filter(where)["id"].to_pylist(), where
    assert chosen(tmp_path, where=field("x") != 1) == [3]
    assert chosen(tmp_path, where=field("text") > 9) == [0, 2]
    assert chosen(tmp_path, where=field("user.age") > 18) == [2]
    with pytest.raises(ValueError, match="row 2: 'tags' has 2 values, but `where` needs one"):
        chosen(tmp_path, where=field("tags").isin(["a"]))
    with pytest.raises(ValueError, match="`where` does not fit \\('x' is double\\)"):
        chosen(tmp_path, where=field("x") == "a")


def test_a_key_has_one_side_however_it_is_stored(tmp_path):
    users = list(range(2000))
    forms = [
        users,
        [float(u) for u in users],
        [f"{u:05}" for u in users],
        [f"{u}.0" for u in users],
    ]
    tables = [pa.table({"id": users, "user": form}) for form in forms]
    sources = [*tables, *(write(tmp_path, e, {"id": users, "user": users}) for e in WRITERS)]
    [side] = {tuple(chosen(each, split=(0.8, 1), split_by="user")) for each in sources}
    assert len(side) == pytest.approx(400, abs=55)
    assert side[:6] == (
        6,
        11,
        16,
        29,
        30,
        36,
    )  # The sides must stay from release to release.


def test_an_instant_has_one_side_as_a_timestamp_and_as_text():
    times = pa.array(range(0, 200 * 3_600_000, 3_600_000), pa.timestamp("ms"))
    forms = times, times.cast(pa.string()), pc.strftime(times, "%Y-%m-%dT%H:%M:%SZ")
    tables = [pa.table({"id": range(200), "at": form}) for form in forms]
    [side] = {tuple(chosen(table, split=(0, 0.5), split_by="at")) for table in tables}
    assert len(side) == pytest.approx(100, abs=25)


def test_a_split_by_position_is_unbiased(tmp_path):
    for number in range(100):
        for root, name in ("hive", f"day={number}"), ("plain", f"{number}/x"):
            (folder := tmp_path / root / name).mkdir(parents=True)
            write(folder, "parquet", {"id": [3 * number + at for at in range(3)]}, "part-0")
    for root in "hive", "plain":
        side = chosen(tmp_path / root, split=(0.9, 1))
        assert len(side) == pytest.approx(30, abs=14)
        moved = (tmp_path / root).rename(tmp_path / f"{root}2")
        assert chosen(sorted(moved.rglob("*.parquet")), split=(0.9, 1)) == side
    table = pa.table({"id": range(144 * 60)})
    slots = collections.Counter(id % 144 for id in chosen(table, split=(0, 0.8)))
    assert len(slots) == 144
    assert min(slots.values()) > 35
    assert chosen(table, split=(0.9, 1))[:4] == [5, 13, 26, 39]  # Pinned, as above.


def test_sample_keeps_a_share_and_weighs_it_up():
    table = pa.table(
        {"id": range(20_000), "y": ["no"] * 19_000 + ["yes"] * 1000, "w": [3] * 20_000}
    )
    label = fc.categorical_column_with_vocabulary_list("y", ["no", "yes"])

    def rows(**options):
        [(features, y, w)] = read(table, ID, label=label, batch_size=20_000, **options)
        return features["id"].numpy().ravel().tolist(), y.numpy(), w.numpy()

    kept, labels, weights = rows(sample={0: 0.1}, weight="w")
    assert (labels.sum(), len(kept)) == (1000, pytest.approx(2900, abs=130))
    np.testing.assert_allclose(weights, np.where(labels, 3, 30))
    assert rows(sample={"no": 0.1})[0] == kept != rows(sample={0: 0.1}, seed=1)[0]
    for sample in {"No": 0.1}, {2: 0.1}, {0: 0}, {0: 1.5}, 0.1:
        with pytest.raises(ValueError, match="`sample`"):
            rows(sample=sample)


def test_a_dict_of_labels_trains_a_model_with_two_heads():
    table = pa.table({"x": [1.0, 2.0], "a": [0, 1], "b": [3.0, 5.0]})
    options = {"label": {"click": "a", "stars": "b"}, "sample": {"click": {0: 1.0}}}
    inputs = {"x": keras.Input([1])}
    vector = DenseFeatures([fc.numeric_column("x")])(inputs)
    heads = {
        name: keras.layers.Dense(1, kernel_initializer="zeros")(vector) for name in options["label"]
    }
    model = keras.Model(inputs, heads)
    model.compile(loss={"click": "mse", "stars": "mse"})
    logs = model.evaluate(read(table, [fc.numeric_column("x")], **options), return_dict=True)
    assert (logs["click_loss"], logs["stars_loss"]) == (0.5, 17)


def test_optional_fields_are_absent_in_older_files(tmp_path):
    write(tmp_path, "parquet", {"id": [0]}, "a")
    write(tmp_path, "parquet", {"id": [1], "late": [["x", "y"]], "user": [{"age": 4}]}, "b")
    columns = [text("late"), fc.numeric_column("user.age", default_value=-1)]
    with pytest.raises(ValueError, match=r"Parquet\(optional=\['late', 'user.age'\]\)"):
        read(tmp_path, columns)
    format = Parquet(optional=["late", "user"])
    got = collect(read(tmp_path, columns, format=format))
    assert got == {"late": [["", ""], ["x", "y"]], "user.age": [[-1], [4]]}
    assert chosen(tmp_path, where=field("user.age") > 1, format=format) == [1]
    assert chosen(tmp_path, where=field("user.age").is_null(), format=format) == [0]
