"""The open world's save files, and the module that writes them."""

import asyncio
import os
import threading

import pytest

import kerosene_async as ka
from examples.open_world import files, saves
from kerosene_async import testing

OLD, NEW = frozenset({(1, -2)}), frozenset({(1, -2), (3, 4)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b'{"version": 1,\n"cel', "not JSON.*line 2 column 1"),
        (b"\xff\xfe\xfd", "not JSON.*decode"),
        (b"[" * 50_000, "not JSON"),
        (b"[]", "'version' is missing"),
        (b'{"version": 1}', "'cells' is missing"),
        (b'{"version": 1, "cells": [[0, 0], [1]]}', r"cell 2 is \[1\]"),
        (b'{"version": 1, "cells": [[1, NaN]]}', r"cell 1 is \[1, nan\]"),
        (b'{"version": 1, "cells": [[1, 10000000000000000]]}', "cell 1 .* of the world"),
        (b" " * 200_000, "too large"),
        (b'{"version": 2}', "version 2, and this game reads version 1"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (path := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(files.SaveError, match=f"a.json.*{cause}"):
        files.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_save_of_version_1_opens_whole_however_an_editor_wrote_it(tmp_path, encoding):
    text = '{\r\n\t"cells": [[1, -2], [3, 4]],\r\n\t"version": 1\r\n}\r\n'
    (path := tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert files.read(path) == NEW


async def test_a_change_made_during_a_write_is_not_lost(tmp_path, monkeypatch):
    writing, go_on, write = threading.Event(), threading.Event(), os.fsync

    def held_write(descriptor):
        writing.set()
        go_on.wait(30)
        write(descriptor)

    monkeypatch.setattr(os, "fsync", held_write)
    async with testing.engine(module := saves.Saves(tmp_path), workers=1) as engine:
        module.put("a.json", OLD)
        await engine.step(dt=saves.AUTOSAVE_SECONDS)
        await asyncio.to_thread(writing.wait, 30)
        assert await ka.spawn(module.get("a.json")) == OLD
        module.put("a.json", NEW)
        go_on.set()
        await engine.settle()
        await engine.step(dt=saves.AUTOSAVE_SECONDS)
        await engine.settle()
        assert files.read(tmp_path / "a.json") == NEW


async def test_a_failed_write_is_reported_once_and_tried_again(tmp_path, monkeypatch, caplog):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.json").write_bytes(files.encode(OLD))
    async with testing.engine(module := saves.Saves(tmp_path), workers=0) as engine:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full_disk)
            module.put("a.json", NEW)
            await engine.step(3, dt=saves.AUTOSAVE_SECONDS)
            assert "a.json: No space left" in module.problem
            assert os.listdir(tmp_path) == ["a.json"]
            assert files.read(tmp_path / "a.json") == OLD
        await engine.step(dt=saves.AUTOSAVE_SECONDS)
        assert module.problem == ""
    assert files.read(tmp_path / "a.json") == NEW
    assert len(caplog.records) == 1
