import pytest

from sparkseq import InputError, SparkseqError
from sparkseq.config.files import make_config, to_yaml
from sparkseq.credentials import scrubbed
from sparkseq.spark.io.logins import without_login
from sparkseq.storage import Folder
from tests import support


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://KEY:hush@bucket/run", "s3://bucket/run"),
        ("s3://KEY:hu/sh+@bucket/run?region=x", "s3://bucket/run?region=x"),
        ("at `gs://b/run?access_token=hush&scheme=http` now", "at `gs://b/run?scheme=http` now"),
        ("abfss://box@account/run?sv=1&se=2030-01-01T00:00Z&sig=hush&sp=r", "abfss://box@account/run"),
        ("abfs://a@host/run?tenant_id=t&client_id=c&client_secret=hush&enable_tls=0", "abfs://a@host/run?enable_tls=0"),
        ("abfss://box@account/run?client_id=managed", "abfss://box@account/run?client_id=managed"),
        ("hdfs://node:8020/users/ann@example/run", "hdfs://node:8020/users/ann@example/run"),
    ],
)
def test_a_uri_is_shown_without_its_credentials(given, shown):
    assert scrubbed(given) == str(SparkseqError(given)) == shown


def test_a_folder_keeps_its_login_and_never_shows_it():
    folder = Folder.at("s3://KEY:hush@bucket/run/?region=x") / "data"
    assert (folder.uri, f"{folder} {folder!r}") == (
        "s3://KEY:hush@bucket/run/data?region=x",
        "s3://bucket/run/data s3://bucket/run/data",
    )


def test_a_stored_config_has_no_credentials():
    source = {"path": "s3a://KEY:hush@bucket/a.csv", "options": {"fs.s3a.secret.key": "hush", "sep": ";"}}
    data, train = {"train": source}, {"warm_start": "s3://KEY:hush@bucket/old"}
    config = support.config(output="s3://KEY:hush@bucket/run", data=data, train=train)
    assert b"hush" not in to_yaml(config)
    assert "hush" not in f"{config.origin()} {config.data.train}"
    assert b"sep: ;" in to_yaml(config)


@pytest.mark.parametrize(
    "source", [{"path": "s3://KEY:hush@b/a", "sql": "select 1"}, {"path": "a", "options": {"password": ["hush"]}}]
)
def test_a_mistake_in_a_config_does_not_repeat_them(source):
    with pytest.raises(InputError) as caught:
        make_config(support.settings(data={"train": source}))
    assert "hush" not in str(caught.value)


def test_spark_gets_a_login_as_options_and_never_in_a_path():
    options = {"fs.s3a.access.key": "KEY", "fs.s3a.secret.key": "hu/sh"}
    assert without_login("s3a://KEY:hu%2Fsh@bucket/a", "INPUT") == ("s3a://bucket/a", options)
    with pytest.raises(InputError, match="INPUT: gs://bucket/a has credentials in it"):
        without_login("gs://bucket/a?access_token=hush", "INPUT")
