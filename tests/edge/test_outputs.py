import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sonoedge.edge.errors import InputError
from sonoedge.edge.outputs import check_outputs, whole, whole_files, write_whole


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/rf").mkdir(parents=True)
    for name in ("data/rf/a.h5", "far.h5", "old.html"):
        Path(name).write_text("precious")
    Path("data/rf/b.h5").symlink_to("../../far.h5")
    Path("hard.h5").hardlink_to("data/rf/a.h5")
    for name, target in {"soft.h5": "data/rf/a.h5", "door": "data/rf", "loop": "loop"}.items():
        Path(name).symlink_to(target)
    os.mkfifo("pipe")


@pytest.mark.parametrize(
    ("output", "said"),
    [
        *((name, "also an input") for name in ("data/rf/a.h5", "hard.h5", "soft.h5", "far.h5", "door")),
        *((name, "holds the input") for name in ("data", ".", "data/rf/..")),
        *((name, "among the inputs") for name in ("data/rf/new.h5", "door/new.png")),
        *((name, "cannot be written") for name in ("absent/r.h5", "x" * 300, "loop")),
        ("pipe", "a device or a pipe"),
    ],
)
def test_an_output_is_refused_even_with_overwrite(tree, output, said):
    with pytest.raises(InputError, match=said):
        check_outputs([Path(output)], overwrite=True, inputs=[Path("data/rf")])


def test_outputs_beside_the_inputs_pass_and_leave_no_trace(tree):
    before = set(Path().rglob("*"))
    outputs = [*map(Path, ("old.html", "data/r.h5", "data/rf/frames")), None]
    check_outputs(outputs, overwrite=True, inputs=[Path("data/rf"), None])
    assert set(Path().rglob("*")) == before


def test_a_replacement_keeps_the_link_and_the_mode(tmp_path):
    (old := tmp_path / "old").touch(0o600)
    (link := tmp_path / "link").symlink_to(old)
    write_whole(link, b"new")
    assert link.is_symlink() and (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize(("writing", "left"), [(whole, {"1.png"}), (whole_files, {"1.png", "2.png"})])
def test_a_folder_changes_only_when_the_new_one_is_whole(tmp_path, writing, left):
    (out := tmp_path / "out").mkdir()
    for name in ("1.png", "2.png"):
        (out / name).write_text("old")
    with pytest.raises(KeyError), writing(out) as folder:
        folder.mkdir(exist_ok=True)
        (folder / "1.png").write_text("new")
        raise KeyError
    assert [path.read_text() for path in out.iterdir()] == ["old", "old"]
    with writing(out) as folder:
        folder.mkdir(exist_ok=True)
        (folder / "1.png").write_text("new")
    assert set(os.listdir(out)) == left and (out / "1.png").read_text() == "new"
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_writer_that_is_ended_leaves_the_old_file_and_nothing_for_long(tmp_path, ending):
    script = """
import pathlib, sys
from sonoedge.edge.outputs import whole
from sonoedge.edge.signals import unwind_on_signals
unwind_on_signals()
with whole(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""
    (old := tmp_path / "old").write_text("precious")
    command = [sys.executable, "-c", script, old]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        write_whole(tmp_path / "other", b"")
        assert len(os.listdir(tmp_path)) == 3, "a living writer's scratch is left alone"
        process.send_signal(ending)
        assert process.wait() == (-ending if ending == signal.SIGKILL else 128 + ending)
    if ending == signal.SIGKILL:
        write_whole(tmp_path / "other", b"")
    assert sorted(os.listdir(tmp_path)) == ["old", "other"] and old.read_text() == "precious"
