"""Tables whose folders keep deleted rows: Delta Lake, Hudi, Iceberg and Spark's streams."""

import json
import urllib.parse

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.data.files import write
from tfext._reading.formats import decode, discover


def ids(source):
    chunks = (chunk for each in discover(source, ["id"]) for chunk in decode(each, {}))
    return sorted(int(id) for chunk in chunks for id in chunk.batch["id"].to_pylist())


def put(root, name, content):
    """Writes text, or a Parquet file with one id."""
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        return path.write_text(content)
    return pyarrow.parquet.write_table(pa.table({"id": [content]}), path)


def commit(root, version, add=(), remove=(), **more):
    actions = [{"add": {"path": urllib.parse.quote(name), **more}} for name in add]
    actions += [{"remove": {"path": urllib.parse.quote(name)}} for name in remove]
    put(root, f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta(tmp_path):
    """Has the ids 2 and 3 now. It had 1 and 4, and 5 was never committed."""
    names = ["day=1/a.parquet", "day=1/b.parquet", "day=2%3A/c.parquet", "day=3/d.parquet"]
    for id, name in enumerate([*names, "day=1/e.parquet"], 1):
        put(tmp_path / "table", name, id)
    commit(tmp_path / "table", 0, add=names)
    commit(tmp_path / "table", 1, add=names[1:2], remove=names[:2] + names[3:])
    return tmp_path / "table"


def test_a_delta_table_gives_its_current_rows_however_it_is_named(delta, tmp_path):
    put(delta, "notes.txt", "not a row")
    write(tmp_path, "csv", {"id": [9]})
    assert ids(delta) == ids(delta / "**/*.parquet") == ids(f"file://{delta}") == [2, 3]
    assert ids(tmp_path) == [2, 3, 9]
    (tmp_path / "first").symlink_to(delta / "day=1")
    for source in "table/day=1", "table/day=1/*", "table/day=1/b.parquet", "first":
        assert ids(tmp_path / source) == [2], source
    for source in "day=1/a.parquet", "day=1/e.parquet", "day=3":
        with pytest.raises(ValueError, match="has only rows that are not in its table any more"):
            ids(delta / source)


def test_other_files_below_a_table_are_read_when_named(delta):
    put(delta, "exports/all.parquet", 7)
    assert ids(delta / "exports") == [7]
    assert ids(delta) == [2, 3]


@pytest.mark.versions
def test_a_delta_checkpoint_stands_for_the_commits_before_it(delta):
    for part, name in enumerate(["day=1/b.parquet", "day=3/d.parquet"], 1):
        path = delta / f"_delta_log/{2:020}.checkpoint.{part:010}.{2:010}.parquet"
        pyarrow.parquet.write_table(pa.table({"add": [{"path": name}, None]}), path)
    (delta / f"_delta_log/{0:020}.json").unlink()
    commit(delta, 3, add=["day=1/e.parquet"])
    assert ids(delta) == [2, 4, 5]
    path.unlink()
    with pytest.raises(ValueError, match="Delta Lake table .* its log is not complete"):
        ids(delta)


def test_what_whole_files_cannot_give_is_an_error(delta):
    commit(delta, 2, add=["day=1/b.parquet"], deletionVector={"cardinality": 1})
    with pytest.raises(ValueError, match="deletion vectors.*deltalake"):
        ids(delta / "day=1/b.parquet")
    assert ids(delta / "day=2%3A") == [3]
    for action, cause in [
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "name their"),
        ({"protocol": {"readerFeatures": ["unheardOf"]}}, "feature unheardOf"),
        ({"add": {"path": "day=1/lost.parquet"}}, "day=1/lost.parquet is missing"),
        ({"add": {"path": "/elsewhere/a.parquet"}}, "outside its folder"),
        ({"add": {"size": 1}}, "log is damaged"),
    ]:
        put(delta, f"_delta_log/{2:020}.json", json.dumps(action))
        with pytest.raises(ValueError, match=cause):
            ids(delta)


@pytest.mark.parametrize("timeline", [".hoodie/{0}.{1}", ".hoodie/timeline/{0}_{0}9.{1}"])
def test_a_hudi_table_gives_the_last_committed_file_of_each_group(tmp_path, timeline):
    written = [("a", 10), ("a", 20), ("a", 40), ("b", 10), ("c", 20), ("d", 30)]
    for id, (group, instant) in enumerate(written):
        put(tmp_path, f"2024/{group}-0_1-2-3_{instant}.parquet", id)
    put(tmp_path, timeline.format(20, "commit"), "{}")
    put(tmp_path, timeline.format(40, "commit.requested"), "")
    replaced = {"partitionToReplaceFileIds": {"2024": ["c-0"]}}
    put(tmp_path, timeline.format(30, "replacecommit"), json.dumps(replaced))
    assert ids(tmp_path) == ids(tmp_path / "2024") == [1, 3, 5]
    assert ids(tmp_path / "*/a*") == [1]
    with pytest.raises(ValueError, match="not in its table any more"):
        ids(tmp_path / "*/*_40.parquet")
    put(tmp_path, timeline.format(50, "deltacommit"), "{}")
    with pytest.raises(ValueError, match="Hudi table .* MERGE_ON_READ"):
        ids(tmp_path / "2024")


def test_an_iceberg_table_gives_the_files_of_its_current_snapshot(tmp_path):
    def record(name, **types):
        fields = [{"name": key, "type": kind} for key, kind in types.items()]
        return {"type": "record", "name": name, "fields": fields}

    def avro(name, schema, rows):
        with open(tmp_path / "metadata" / name, "wb") as file:
            fastavro.writer(file, schema, rows)
        return f"s3://moved/metadata/{name}"

    def snapshot(version, statuses, content=0):
        put(tmp_path, f"metadata/{version:05}-x.metadata.json", "")
        entry = record("E", status="int", data_file=record("F", content="int", file_path="string"))
        files = (
            {"content": content, "file_path": f"s3://moved/data/{n}.parquet"} for n in range(3)
        )
        rows = [{"status": s, "data_file": f} for s, f in zip(statuses, files, strict=False)]
        manifests = [{"manifest_path": avro(f"m{version}.avro", entry, rows)}]
        listed = avro(f"snap{version}.avro", record("M", manifest_path="string"), manifests)
        table = {"location": "s3://moved", "current-snapshot-id": version}
        table["snapshots"] = [{"snapshot-id": version, "manifest-list": listed}]
        put(tmp_path, f"metadata/{version:05}-x.metadata.json", json.dumps(table))

    for id in range(3):
        put(tmp_path, f"data/{id}.parquet", id)
    snapshot(1, [1, 1])
    snapshot(2, [2, 0, 1])
    assert ids(tmp_path) == ids(tmp_path / "data") == [1, 2]
    snapshot(3, [1], content=1)
    with pytest.raises(ValueError, match="Iceberg table .* delete files"):
        ids(tmp_path / "data")


def test_a_spark_stream_gives_the_files_of_its_committed_batches(tmp_path):
    for id in range(3):
        put(tmp_path, f"day=1/part-{id}.parquet", id)
    for name, id in ("9.compact", 0), ("10", 2):
        line = json.dumps({"path": f"file:///old/day=1/part-{id}.parquet", "action": "add"})
        put(tmp_path, f"_spark_metadata/{name}", f"v1\n{line}")
    assert ids(tmp_path / "day=1") == [0, 2]
