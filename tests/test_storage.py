import pytest

from sparkseq.storage import Folder, absolute


@pytest.mark.parametrize("scheme", ["dbfs", "hdfs", "file"])
def test_a_uri_with_one_slash_is_a_uri(scheme):
    assert absolute(f"{scheme}:/events/") == f"{scheme}:///events"


def test_a_folder_holds_its_files_however_either_is_spelled(tmp_path):
    (tmp_path / "my events").mkdir()
    (tmp_path / "link").symlink_to("my events")
    real = tmp_path / "my events"
    spellings = [real, tmp_path / "link", f"{real}/../link/.", real.as_uri(), f"file:{real}", f"file://localhost{real}"]
    for first in map(Folder.at, spellings):
        assert all(first.holds(Folder.at(second) / "part") for second in spellings)
        assert not first.holds(Folder.at(tmp_path / "my events 2"))
    assert Folder.at("s3://KEY:hush@bucket/a").holds(Folder.at("s3a://bucket//a/b/../c"))
