"""Waiting for files to settle."""

import asyncio
import threading
import time

import pytest

from daybreak.publishers import files


def watching(scenario, look=None):
    async def main():
        settled = asyncio.Queue()
        watch = files.FileWatch(settled.put_nowait, poll_seconds=0.01, look=look)
        task = asyncio.create_task(watch.run())
        async with asyncio.timeout(30):
            await scenario(watch, settled)
        task.cancel()

    asyncio.run(main())


def test_growing_file_settles_once_after_its_last_piece(tmp_path):
    written = []

    def grow_and_look(pattern):  # so that no pause of this machine's passes for the file's
        if len(written) < 30:
            written.append(time.monotonic())
            with (tmp_path / "in.csv").open("a") as file:
                file.write("piece")
        return files.look(pattern)

    async def scenario(watch, settled):
        watch.watch("run", str(tmp_path / "*.csv"), 0.1)
        assert await settled.get() == "run"
        assert len(written) == 30 and time.monotonic() - written[-1] >= 0.1
        await asyncio.sleep(0.05)
        assert settled.empty()

    watching(scenario, grow_and_look)


def test_missing_and_unwatched_files_are_not_reported(tmp_path):
    async def scenario(watch, settled):
        watch.watch("missing", str(tmp_path / "missing"), 0)
        watch.watch("unwatched", str(tmp_path), 0)
        watch.unwatch("unwatched")
        watch.watch("there", str(tmp_path), 0.1)
        assert await settled.get() == "there"

    watching(scenario)


def test_hung_mount_holds_up_no_other_watch(tmp_path, monkeypatch):
    hung, mounted, look = threading.Event(), threading.Event(), files.look

    def look_or_hang(pattern):
        if pattern == "/hung":
            hung.set()
            mounted.wait()
        return look(pattern)

    async def scenario(watch, settled):
        watch.watch("stuck", "/hung", 0)
        await asyncio.to_thread(hung.wait, 30)
        watch.watch("fine", str(tmp_path), 0.05)
        assert await settled.get() == "fine"

    monkeypatch.setattr(files, "look", look_or_hang)
    watching(scenario)
    mounted.set()


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("~/**/*.csv", 2), ("a/b/*.csv", 1), ("~/in[1].csv", 1), ("~/*.txt", 0), ("a\0*/b", 0)],
)
def test_patterns(tmp_path, monkeypatch, pattern, count):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/deep.csv").touch()
    (tmp_path / "in[1].csv").touch()
    assert len(files.look(pattern)) == count
