import contextlib
import os

import pytest

from livesmith_runtime.files import replacing, walk


@pytest.mark.parametrize("nameless", [True, False])
def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE")
    path = tmp_path / "report"
    with replacing(path, 0o600) as file:
        file.write(b"whole")
        # This is what a writer that is killed now would leave.
        assert len(list(tmp_path.iterdir())) == (0 if nameless else 1)
    with contextlib.suppress(TimeoutError), replacing(path) as file:
        file.write(b"half")
        raise TimeoutError
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"whole", 0o600)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "net").mkdir()
    folders = walk(tmp_path)
    assert next(folders)[1] == ["net"]
    (tmp_path / "net").rmdir()
    (tmp_path / "net").touch()
    with pytest.raises(NotADirectoryError):
        next(folders)


def test_a_walk_passes_over_a_folder_that_goes_away_but_not_over_a_missing_tree(tmp_path):
    (tmp_path / "brief").mkdir()
    walking = walk(tmp_path)
    assert next(walking)[1] == ["brief"]
    (tmp_path / "brief").rmdir()
    assert list(walking) == []
    with pytest.raises(FileNotFoundError):
        list(walk(tmp_path / "brief"))
