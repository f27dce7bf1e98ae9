import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from polytask.tables.drafts import Scratch, updating
from polytask.tables.writing import write_whole

COUNT = """
import pathlib, time
from polytask.tables.drafts import replacing, updating
for _ in range(20):
    with updating(path := pathlib.Path("a")):
        count = int(path.read_text()) if path.exists() else 0
        time.sleep(0.002)
        with replacing(path) as file: file.write(b"%d" % (count + 1))
"""
NFS = """
import errno, fcntl, os
def flock(file, how, real=fcntl.flock):
    if how & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")
    real(file, how)
fcntl.flock = flock
"""
NO_FCNTL = "import sys; sys.modules['fcntl'] = None"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("system", ["", NFS, NO_FCNTL], ids=["local", "nfs", "no fcntl"])
def test_no_update_is_lost_and_no_lock_is_left(tmp_path, system):
    command = [sys.executable, "-c", system + COUNT]
    writers = [subprocess.Popen(command, cwd=tmp_path) for _ in range(3)]
    assert [writer.wait(60) for writer in writers] == [0, 0, 0]
    assert contents(tmp_path) == {"a": b"60"}


def test_a_killed_update_holds_nobody_up_and_is_cleared(tmp_path):
    script = (
        "import os, pathlib; from polytask.tables.drafts import replacing, updating\n"
        "with updating(pathlib.Path('a')), replacing('a'): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(contents(tmp_path)) == 3
    with updating(tmp_path / "a"):
        write_whole(tmp_path / "a", b"new")
    assert contents(tmp_path) == {"a": b"new"}


def test_a_link_waits_for_the_file_that_it_names(tmp_path):
    (tmp_path / "link").symlink_to("a")

    def update():
        with updating(tmp_path / "link"):
            return (tmp_path / "a").read_bytes()

    with ThreadPoolExecutor() as pool, updating(tmp_path / "a"):
        waiter = pool.submit(update)
        with pytest.raises(TimeoutError):
            waiter.result(0.3)
        write_whole(tmp_path / "a", b"new")
    assert waiter.result() == b"new"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_drive_without_locks_can_be_written(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    write_whole(tmp_path / "a", b"new")
    assert contents(tmp_path) == {"a": b"new"}
    with updating(tmp_path / "a"):
        write_whole(tmp_path / "a", b"newer")
    assert contents(tmp_path) == {"a": b"newer"}


def test_a_scratch_folder_lasts_as_long_as_it_is_referred_to(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    scratch = Scratch()
    (scratch.path / "rows").touch()
    Scratch().remove()
    assert (scratch.path / "rows").exists()
    del scratch
    assert not contents(tmp_path)
