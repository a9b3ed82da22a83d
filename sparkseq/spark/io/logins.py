"""Spark logs the paths that it reads and writes, so a login never goes to it in one."""

from urllib.parse import unquote, urlsplit

from sparkseq.credentials import scrubbed
from sparkseq.errors import InputError


def without_login(path: str, key: str) -> tuple[str, dict[str, str]]:
    """The path, and the options that hand its login to Hadoop instead."""
    if (clean := scrubbed(path)) == path:
        return path, {}
    parts = urlsplit(path)
    if parts.scheme not in ("s3", "s3a") or not parts.password or parts.query:
        raise InputError(
            f"{key}: {clean} has credentials in it, which Spark would log.\n"
            "Give them as the options, or the spark.hadoop settings, that its Hadoop connector takes."
        )
    return clean, {"fs.s3a.access.key": unquote(parts.username or ""), "fs.s3a.secret.key": unquote(parts.password)}
