"""Which version of `encoding.json` a job gets, and that each gives back what was stored."""

import pytest

from sparkseq.dataset import manifest
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.storage import Folder
from tests import support

NAMED = [
    {"name": "word", "type": "next", "target": "words"},
    {"name": "tag", "type": "classify", "target": "tags", "per": "token", "weight": "total"},
]
JOBS = [(sections, 5 if name == "an end" else 1) for name, sections in support.EVERY_KIND_OF_STEP.items()]
JOBS += [({"task": NAMED}, 2), ({"task": NAMED[:1]}, 2)]


@pytest.mark.parametrize(("sections", "version"), JOBS)
def test_a_job_is_stored_in_the_earliest_version_that_holds_it(sections, version, tmp_path):
    job, folder = support.config(**sections), Folder.at(tmp_path)
    preprocessor = support.preprocessor_of(support.sentences(), job)
    assert preprocessor.document.version == version
    # A released data set is reused only if its origin is equal.
    assert ("target_column" in job.origin()["recipe"]) == (version == 1)
    manifest.FORMAT.write(folder, {}, preprocessor.files())
    assert Preprocessor.load(folder, manifest.FORMAT) == preprocessor
