"""Which Spark would run here, and whether sparkseq can use it. It imports nothing that an older pyspark lacks."""

import os
import re
from pathlib import Path

import pyspark

from sparkseq.errors import InputError


def release(version: str) -> tuple[int, ...]:
    """`3.5.1-amzn-0` is (3, 5, 1)."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def _check_supported(version: str, what: str) -> None:
    if not (3, 5) <= release(version) < (5,):
        raise InputError(
            f"sparkseq needs Spark 3.5 or 4.x, and {what} is {version}.\n"
            "Use a cluster that has one of those or, on one machine, run `pip install 'pyspark>=3.5,<5'`."
        )


def check_pyspark() -> None:
    _check_supported(pyspark.__version__, f"the pyspark in {Path(pyspark.__file__).parent}")


def check_connect(version: str, what: str) -> None:
    if release(version) < (4,):
        raise InputError(
            f"through Spark Connect, sparkseq needs Spark 4, and {what} is {version}.\n"
            "On a Spark 3.5 cluster, use spark-submit or a notebook that runs on the driver."
        )


def describe() -> str:
    """SPARK_HOME, where it is set, has the jars that run, whatever pip installed."""
    jars, own = _jars(), pyspark.__version__
    if jars and jars != own:
        return f"{jars}, from {_home()}, with pyspark {own}"
    return f"{own}, from {_home()}"


def problem() -> str | None:
    """Why this pyspark cannot start a session."""
    jars = _jars()
    if not jars or release(jars)[:2] == release(pyspark.__version__)[:2] or "SPARK_REMOTE" in os.environ:
        return None
    return (
        f"pyspark is {pyspark.__version__}, and SPARK_HOME ({_home()}) has Spark {jars}. They must match.\n"
        f"Run `pip install 'pyspark=={'.'.join(map(str, release(jars)[:2]))}.*'`, or use that Spark's spark-submit, "
        "or unset SPARK_HOME."
    )


def _home() -> Path:
    return Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)


def _jars() -> str | None:
    return next((jar.stem.split("-", 2)[2] for jar in _home().glob("jars/spark-core_*-*.jar")), None)
