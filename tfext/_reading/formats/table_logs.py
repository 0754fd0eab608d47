"""Tables whose folders keep the files of deleted rows, and whose logs tell the current ones."""

import collections
import functools
import io
import json
import re
import urllib.parse
from collections.abc import Collection
from typing import Any, ClassVar

import fastavro
import pyarrow as pa
import pyarrow.parquet

from tfext._reading.formats.errors import reason
from tfext._reading.formats.files import File
from tfext._reading.formats.folders import Folders, Match

Json = dict[str, Any]


class _Unreadable(Exception):
    """The table's rows are not just those of some files. Says why, as the rest of a sentence."""


class TableLog:
    """The log of the table in the folder `root`. Files go by their paths within that.

    Attributes:
        kind: What users call such a table.
        folder: The folder in `root` that holds the log.
        reader: A library that reads any such table into Arrow.
    """

    kind: ClassVar[str]
    folder: ClassVar[str]
    reader: ClassVar[str]

    def __init__(self, root: str, folders: Folders) -> None:
        self.root, self._folders = root, folders

    def exists(self) -> bool:
        return self._folders.has_folder(self.root, self.folder)

    def owns(self, file: str) -> bool:
        """Whether `file` is, or once was meant to be, one of the table's."""
        return file.endswith(".parquet") and not file.startswith(f"{self.folder}/")

    def is_current(self, file: str) -> bool:
        """Whether the table has all the rows of a file that it owns. If not, it has none."""
        return file in self.needed()

    def needed(self) -> Collection[str]:
        """The files that must be there, if the log lists them."""
        return ()

    def _names(self, folder: str) -> list[str]:
        return sorted(self._folders.entries(f"{self.root}/{folder}".rstrip("/")))

    def _read(self, file: str, compression: str = "none") -> bytes:
        with File(f"{self.root}/{file}", compression).open() as data:
            return data.read()


class DeltaLog(TableLog):
    """Delta Lake: a checkpoint and the commits after it add and remove files."""

    kind = "Delta Lake"
    folder = "_delta_log"
    reader = "deltalake"
    # Features that a reader of whole files may ignore, or whose use is looked for below.
    _HARMLESS = re.compile(
        "columnMapping|deletionVectors|timestampNtz|typeWidening.*|vacuum.*|variant.*"
    )

    def owns(self, file: str) -> bool:
        in_partitions = all("=" in name for name in file.split("/")[:-1])
        return super().owns(file) and (in_partitions or file in self._files)

    def is_current(self, file: str) -> bool:
        added = self._files.get(file)
        if added and added.get("deletionVector"):
            raise _Unreadable("some of its rows are deleted by deletion vectors")
        return added is not None

    def needed(self) -> Collection[str]:
        return [file for file, added in self._files.items() if added]

    @functools.cached_property
    def _files(self) -> dict[str, Json | None]:
        """The action that added each file, or None once it is removed."""
        files: dict[str, Json | None] = {}
        latest: Json = {}
        for name in self._to_replay():
            # A commit may remove a file and add it again, in any order.
            for action in sorted(self._actions(name), key=lambda action: bool(action.get("add"))):
                latest |= {key: value for key, value in action.items() if value}
                if file := action.get("add") or action.get("remove"):
                    files[self._within(file["path"])] = action.get("add")
        settings = dict(latest.get("metaData", {}).get("configuration") or {})
        if settings.get("delta.columnMapping.mode", "none") != "none":
            raise _Unreadable("its files name their fields otherwise than it does")
        for feature in latest.get("protocol", {}).get("readerFeatures") or ():
            if not self._HARMLESS.fullmatch(feature):
                raise _Unreadable(f"it uses the feature {feature}")
        if any(added and "://" in file for file, added in files.items()):
            raise _Unreadable("some of its files lie outside its folder")
        return files

    def _within(self, uri: str) -> str:
        """A file's path within the table, or its URI if it lies elsewhere."""
        path = re.sub("^file:/+", "/", urllib.parse.unquote(uri)).removeprefix(f"{self.root}/")
        return f"file://{path}" if path.startswith("/") else path

    def _to_replay(self) -> list[str]:
        """The files of the newest whole checkpoint, and the commits that follow it."""
        commits: dict[int, str] = {}
        checkpoints: dict[tuple[int, int], list[str]] = collections.defaultdict(list)
        for name in self._names(self.folder):
            if re.fullmatch(r"\d+\.json", name):
                commits[int(name.partition(".")[0])] = name
            elif found := re.fullmatch(r"(\d+)\.checkpoint(?:\.\d+\.(\d+))?\.parquet", name):
                checkpoints[int(found[1]), int(found[2] or 1)].append(name)
        whole = {
            v: names[:parts] for (v, parts), names in checkpoints.items() if len(names) >= parts
        }
        start = max(whole, default=-1)
        later = range(start + 1, max([start, 0, *commits]) + 1)
        if not all(version in commits for version in later):
            raise _Unreadable("its log is not complete")
        return [*whole.get(start, []), *(commits[version] for version in later)]

    def _actions(self, name: str) -> list[Json]:
        data = self._read(f"{self.folder}/{name}")
        if name.endswith(".json"):
            return [json.loads(line) for line in data.splitlines() if line.strip()]
        wanted = [
            "add.path",
            "add.deletionVector",
            "remove.path",
            "metaData.configuration",
            "protocol",
        ]
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        return file.read(wanted, use_threads=False).to_pylist()


class HudiLog(TableLog):
    """Hudi: of each group of files, named `group_attempt_instant`, the last that was committed."""

    kind = "Hudi"
    folder = ".hoodie"
    reader = "hudi"
    _DATA_FILE = re.compile(r"(?P<group>[^_]+)_[\d-]+_(?P<instant>\d+)\.parquet")
    _ACTION = re.compile(r"(?P<instant>\d+)(?:_\d+)?\.(?P<action>[a-z.]+)")

    def __init__(self, root: str, folders: Folders) -> None:
        super().__init__(root, folders)
        self._current = functools.cache(self._current_in)

    def is_current(self, file: str) -> bool:
        partition, _, name = file.rpartition("/")
        current = self._current(partition)
        if not self._DATA_FILE.fullmatch(name):
            raise _Unreadable(f"{name} is not named as its files are")
        return name in current

    def _current_in(self, partition: str) -> set[str]:
        commits, replaced = self._timeline
        # What is older than the timeline was committed, and its record was archived since.
        oldest = min(commits)
        latest = {}
        files = filter(None, map(self._DATA_FILE.fullmatch, self._names(partition)))
        for file in sorted(files, key=lambda file: file["instant"]):
            is_committed = commits.get(file["instant"], file["instant"] < oldest)
            if is_committed and (partition, file["group"]) not in replaced:
                latest[file["group"]] = file[0]
        return set(latest.values())

    @functools.cached_property
    def _timeline(self) -> tuple[dict[str, bool], set[tuple[str, str]]]:
        """Whether each write is complete, by its instant, and the groups that were replaced."""
        folder = self.folder
        if "timeline" in self._names(folder):  # Since Hudi 1.0.
            folder = f"{folder}/timeline"
        commits: dict[str, bool] = {}
        replaced: set[tuple[str, str]] = set()
        for found in filter(None, map(self._ACTION.fullmatch, self._names(folder))):
            instant, action = found.groups()
            if action.startswith("deltacommit"):
                raise _Unreadable("it is of the type MERGE_ON_READ")
            if "commit" in action or action == "inflight":
                commits[instant] = commits.get(instant, False) or action.endswith("commit")
            if action == "replacecommit":
                data = self._read(f"{folder}/{found[0]}")
                record = _avro_records(data)[0] if data.startswith(b"Obj") else json.loads(data)
                groups = record["partitionToReplaceFileIds"] or {}
                replaced |= {
                    (partition, each) for partition in groups for each in groups[partition]
                }
        if not any(commits.values()):
            raise _Unreadable("its timeline has no commit")
        return commits, replaced


class IcebergLog(TableLog):
    """Iceberg: the newest metadata file names a snapshot, whose manifests list its files."""

    kind = "Iceberg"
    folder = "metadata"
    reader = "pyiceberg"
    _METADATA = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json")
    _DELETED = 2  # The status of a manifest's entry.

    def exists(self) -> bool:
        return super().exists() and any(map(self._METADATA.fullmatch, self._names(self.folder)))

    def owns(self, file: str) -> bool:
        is_data = file.startswith("data/") and file.endswith((".avro", ".orc"))
        return is_data or super().owns(file)

    def needed(self) -> Collection[str]:
        return self._files

    @functools.cached_property
    def _files(self) -> set[str]:
        table = self._newest()
        fields = {(f["id"], f["name"]) for each in table.get("schemas", ()) for f in each["fields"]}
        if len({name for _, name in fields}) < len(fields):
            raise _Unreadable("one name has stood for two of its fields")

        def within(uri: str) -> str:
            location = f"{table['location'].rstrip('/')}/"
            if not uri.startswith(location):
                raise _Unreadable("some of its files lie outside its folder")
            return uri.removeprefix(location)

        snapshots = {each["snapshot-id"]: each for each in table.get("snapshots", ())}
        if (snapshot := snapshots.get(table.get("current-snapshot-id"))) is None:
            return set()
        files = [
            entry["data_file"]
            for manifest in _avro_records(self._read(within(snapshot["manifest-list"])))
            for entry in _avro_records(self._read(within(manifest["manifest_path"])))
            if entry["status"] != self._DELETED
        ]
        if any(file.get("content") for file in files):
            raise _Unreadable("some of its rows are deleted by delete files")
        return {within(file["file_path"]) for file in files}

    def _newest(self) -> Json:
        found = list(filter(None, map(self._METADATA.fullmatch, self._names(self.folder))))
        version = max(int(each[1]) for each in found)
        newest, *rivals = (each for each in found if int(each[1]) == version)
        if rivals:
            raise _Unreadable(f"only its catalog knows which file of version {version} counts")
        return json.loads(self._read(f"{self.folder}/{newest[0]}", "gzip" if newest[3] else "none"))


class SparkStreamLog(TableLog):
    """The output of a Spark stream: each batch lists its files, and a failed try leaves others."""

    kind = "Spark Streaming"
    folder = "_spark_metadata"
    reader = "pyspark"

    def owns(self, file: str) -> bool:
        return file.rpartition("/")[2].startswith("part-")

    def is_current(self, file: str) -> bool:
        return file.rpartition("/")[2] in self._committed

    @functools.cached_property
    def _committed(self) -> set[str]:
        """The files' own names, which are unique, and stay when the folder moves."""
        batches = [name for name in self._names(self.folder) if name[0].isdigit()]
        # Each compacted batch repeats all before it, and each file's first line is its version.
        numbers = {name: int(name.partition(".")[0]) for name in batches}
        start = max((numbers[name] for name in batches if name.endswith(".compact")), default=0)
        return {
            json.loads(line)["path"].rpartition("/")[2]
            for name in batches
            if numbers[name] >= start
            for line in self._read(f"{self.folder}/{name}").splitlines()[1:]
        }


_KINDS: list[type[TableLog]] = [DeltaLog, HudiLog, IcebergLog, SparkStreamLog]


class TableLogs:
    """Finds the table that each file lies in, however far above the file's folder it starts."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._logs: dict[str, TableLog | None] = {}

    def current(self, match: Match) -> list[str]:
        """The matched files that lie in no table, and those that their table has now."""
        current: list[str] = []
        by_log: dict[TableLog, list[str]] = collections.defaultdict(list)
        for file in match.sizes:
            log = self._log_of(self._folders.real(file).rpartition("/")[0])
            (by_log[log] if log else current).append(file)
        for log, paths in by_log.items():
            try:
                current += self._current_of(log, paths, match)
            except _Unreadable as cause:
                raise _refusal(log, str(cause)) from None
            except (ValueError, LookupError, EOFError) as error:
                raise _refusal(log, f"its log is damaged: {reason(error)}") from None
        return current

    def _current_of(self, log: TableLog, paths: list[str], match: Match) -> list[str]:
        within = {path: self._folders.real(path).removeprefix(f"{log.root}/") for path in paths}
        owned = [path for path in paths if log.owns(within[path])]
        if not owned:  # Other files that happen to lie below a table's folder.
            return paths
        if match.path and not match.is_file:  # A whole folder, in which no file may be missing.
            start = self._folders.real(f"{match.path}/")
            for file in sorted({*log.needed()} - {*within.values()}):
                if f"{log.root}/{file}".startswith(start):
                    raise _Unreadable(f"its file {file} is missing")
        return [path for path in owned if log.is_current(within[path])]

    def _log_of(self, folder: str) -> TableLog | None:
        if folder not in self._logs:
            logs = (kind(folder, self._folders) for kind in _KINDS)
            log = next((each for each in logs if each.exists()), None)
            parent = folder.rpartition("/")[0]
            is_top = not parent or parent.endswith(":/")
            self._logs[folder] = log or (None if is_top else self._log_of(parent))
        return self._logs[folder]


def _refusal(log: TableLog, cause: str) -> ValueError:
    return ValueError(
        f"The {log.kind} table {log.root} cannot be read file by file, since {cause}. Read it "
        f"into an Arrow table with {log.reader}, or export it as Parquet, and pass that."
    )


def _avro_records(data: bytes) -> list[Any]:
    return list(fastavro.reader(io.BytesIO(data)))
