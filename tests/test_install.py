"""`install-horovod` and `doctor` look for a compiler."""

import pytest

from sparkseq.install.horovod_build import has_compiler


@pytest.mark.parametrize(("cxx", "is_found"), [("", True), ("c++ -O2", True), ("clang++", False)])
def test_the_compiler_is_the_one_in_cxx_unless_that_is_empty(tmp_path, monkeypatch, cxx, is_found):
    for tool in ("c++", "make"):
        (tmp_path / tool).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", cxx)
    assert has_compiler() == is_found
