"""A write is whole or changes nothing, and leaves no draft behind, even when it is killed."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf

from tfext._core import drafts
from tfext._core.atomic import atomic_write

DRAFT = ".tfext-draft-" + "0" * 32


def write(path, text="new"):
    with atomic_write(path) as draft:
        Path(draft).write_text(text)


def write_folder(path, text):
    with atomic_write(path, replaces=lambda files: files & {"ours"}) as draft:
        os.mkdir(draft)
        Path(draft, "ours").write_text(text)


def left_by_a_kill(folder):
    """A copy of a live draft is what a killed writer leaves: the same files, and no lock."""
    with atomic_write(folder / "big") as draft:
        Path(draft).write_text("half")
        shutil.copytree(Path(draft).parents[1], folder / DRAFT)
    (folder / "big").unlink()
    return folder / DRAFT


@pytest.mark.parametrize("scheme", ["", "file://", "ram://"])
def test_a_failed_write_keeps_the_earlier_file(tmp_path, scheme):
    folder = f"ram://{tmp_path.name}" if scheme == "ram://" else f"{scheme}{tmp_path}"
    write(f"{folder}/a", "earlier")
    with pytest.raises(KeyboardInterrupt), atomic_write(f"{folder}/a") as draft:
        Path(draft).write_text("half")
        raise KeyboardInterrupt
    assert tf.io.gfile.GFile(f"{folder}/a").read() == "earlier"
    write(f"{folder}/a")
    assert tf.io.gfile.GFile(f"{folder}/a").read() == "new"
    assert tf.io.gfile.listdir(folder) == ["a"]


def test_the_next_write_clears_killed_drafts_and_nothing_else(tmp_path):
    left_by_a_kill(tmp_path)
    lookalike = tmp_path / DRAFT.replace("0", "1")
    lookalike.mkdir()
    (lookalike / "mine").touch()
    with atomic_write(tmp_path / "live") as draft:
        Path(draft).write_text("live")
        write(tmp_path / "other")
    assert set(os.listdir(tmp_path)) == {"live", "other", lookalike.name}
    assert (tmp_path / "live").read_text() == "live"


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such locks.")
def test_another_process_s_draft_stays_until_that_is_killed(tmp_path):
    """The writer loads just the module of drafts, so that it starts at once."""
    script = (
        "import runpy, sys; Draft = runpy.run_path(sys.argv[1])['Draft']\n"
        "with Draft.inside(sys.argv[2]): print(flush=True); input()"
    )
    command = [sys.executable, "-I", "-S", "-c", script, drafts.__file__, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path / "a")
        assert len(os.listdir(tmp_path)) == 2
        writer.kill()
        writer.wait()
    write(tmp_path / "a")
    assert os.listdir(tmp_path) == ["a"]


def test_another_machine_s_draft_stays_until_it_is_a_day_old(tmp_path):
    draft = left_by_a_kill(tmp_path)
    (draft / "owner").write_text("another machine")
    write(tmp_path / "a")
    assert draft.exists()
    for path in draft.rglob("*"):
        os.utime(path, (0, time.time() - 25 * 3600))
    write(tmp_path / "a")
    assert os.listdir(tmp_path) == ["a"]


def test_a_failed_swap_of_folders_is_undone(tmp_path, monkeypatch):
    folder, rename = tmp_path / "folder", Path.rename
    write_folder(folder, "earlier")

    def stuck(path, target):
        if path.parent.name == "new":
            raise OSError("stuck")
        rename(path, target)

    monkeypatch.setattr(Path, "rename", stuck)
    with pytest.raises(OSError, match="stuck"):
        write_folder(folder, "new")
    assert os.listdir(tmp_path) == ["folder"] and (folder / "ours").read_text() == "earlier"


@pytest.mark.parametrize(("renames", "expected"), [(1, "earlier"), (2, "new")])
def test_a_kill_while_folders_are_swapped_loses_no_file(tmp_path, monkeypatch, renames, expected):
    folder, rename, done = tmp_path / "folder", Path.rename, []
    write_folder(folder, "earlier")
    (folder / "mine").write_text("mine")

    def rename_and_die(path, target):
        done.append(rename(path, target))
        if len(done) == renames:
            raise SystemExit

    def die(draft):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", rename_and_die)
        patch.setattr(drafts.Draft, "_settle", die)
        write_folder(folder, "new")
    write(tmp_path / "other")
    assert set(os.listdir(tmp_path)) == {"folder", "other"}
    assert {p.name: p.read_text() for p in folder.iterdir()} == {"ours": expected, "mine": "mine"}
