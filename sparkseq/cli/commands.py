"""The commands and their arguments. Each imports what it needs, so that `--help` need not wait for torch."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import sparkseq
from sparkseq.cli.terminal import Terminal, show_scores
from sparkseq.credentials import scrubbed

if TYPE_CHECKING:
    from sparkseq.job.job import Job
    from sparkseq.spark.scoring import Inputs

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

ConfigPath = Annotated[str, typer.Argument(metavar="CONFIG", help="A job's YAML file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.workers=2.")
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or its run's.")]
Input = Annotated[str, typer.Argument(metavar="INPUT", help="A path, or a source as in a config: '{table: events}'.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what sparkseq wrote there, and nothing else.")]
Modules = Annotated[
    list[str] | None,
    typer.Option("--module", help="A Python file or module that registers the model's own layers."),
]
Labels = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="A label table. Each of its rows is scored on the events before its as_of."),
]
Per = Annotated[
    Literal["token", "sequence"] | None,
    typer.Option(help="For a next model: token answers at every token, and adds its surprise."),
]
AsOf = Annotated[
    str | None, typer.Option(metavar="TIME", help="Score each key, or forecast it, from its rows before this.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes a GPU that Spark assigns.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Spark's log.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(sparkseq.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train recurrent sequence models where the data already lives, in Spark."""


@app.command()
def init(
    table: Annotated[str, typer.Argument(metavar="DATA", help="A path, or a source as in a config.")],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    labels: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A label table, which has the target. DATA is then its events.")
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="When each label was made, in place of the guess.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Forecast the target, for this many periods.")
    ] = None,
    config: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the config.")] = Path("job.yaml"),
    task: Annotated[
        Literal["classify", "regress", "next", "seq2seq", "forecast"] | None,
        typer.Option(help="In place of the guess."),
    ] = None,
    group_by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Names an event's sequence, in place of the guess.")
    ] = None,
    order_by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Orders its events, in place of the guess.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the config, keeping a copy.")] = False,
    verbose: Verbose = False,
) -> None:
    """Look at a table, and write a first config for it."""
    _start_jvm(verbose)
    from sparkseq.autoconfig.guess import Hints
    from sparkseq.cli.first_config import write_config

    hints = Hints(target, task, group_by or [], order_by or [], as_of, horizon)
    write_config(table, labels, hints, config, overwrite, verbose)


@app.command()
def run(
    config: ConfigPath, overrides: Overrides = None, overwrite: Overwrite = False, verbose: Verbose = False
) -> None:
    """Prepare, train and evaluate. Run it again and it resumes."""
    with Terminal() as terminal:
        job = _job(config, overrides, overwrite, verbose, terminal)
        terminal.finished(job.train(), job.run)


@app.command()
def prepare(
    config: ConfigPath, overrides: Overrides = None, overwrite: Overwrite = False, verbose: Verbose = False
) -> None:
    """Read the data, and write it as Arrow shards by length."""
    with Terminal() as terminal:
        job = _job(config, overrides, overwrite, verbose, terminal, trains=False)
        manifest = job.prepare()
        terminal.say(f"The prepared data is in {job.run.data}")
        terminal.warn_again(manifest.warnings)


@app.command()
def train(
    config: ConfigPath, overrides: Overrides = None, overwrite: Overwrite = False, verbose: Verbose = False
) -> None:
    """Train on what `prepare` left, without reading the sources again."""
    with Terminal() as terminal:
        job = _job(config, overrides, overwrite, verbose, terminal)
        terminal.finished(job.train(trust_prepared=True), job.run)


@app.command()
def tune(
    config: ConfigPath,
    overrides: Overrides = None,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="How many in all, with any that have run.")] = 20,
    parallel: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many at once. By default, as many as fit.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the search that is there.")] = False,
    verbose: Verbose = False,
) -> None:
    """Search for better settings, and write OUTPUT/best.yaml. Run it again and it resumes."""
    _start_jvm(verbose)
    from sparkseq.cli.tuning import search

    search(config, overrides or [], trials, parallel, overwrite, verbose)


@app.command()
def evaluate(
    model: ModelPath,
    table: Input,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    labels: Labels = None,
    modules: Modules = None,
    device: Device = "auto",
    verbose: Verbose = False,
) -> None:
    """Score a model on a table that has the target."""
    _start_jvm(verbose)
    from sparkseq.spark import scoring
    from sparkseq.spark.session import get_session

    inputs = _inputs(model, modules, table, labels, device)
    metrics, warnings = scoring.evaluate(lambda: get_session(verbose=verbose), inputs)
    _warn(warnings)
    if as_json:
        print(json.dumps(metrics))
    else:
        show_scores({"score": metrics})


@app.command()
def predict(
    model: ModelPath,
    table: Input,
    output: Annotated[str, typer.Argument(help="A folder of Parquet or .orc, or a .csv, .tsv or .jsonl file.")],
    prefix: Annotated[str, typer.Option(help="Goes before the name of each added column.")] = "",
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add a vector for each sequence.")] = False,
    per: Per = None,
    labels: Labels = None,
    as_of: AsOf = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each prediction's main inputs.")] = False,
    evidence: Annotated[bool, typer.Option("--evidence", help="Add the events that mattered most.")] = False,
    summaries: Annotated[bool, typer.Option("--summaries", help="Add the summaries of each history.")] = False,
    allowed: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="For next: a table of the only values that may be predicted.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="For next: continue each sequence to its end, by at most N tokens.")
    ] = None,
    queries: Annotated[bool, typer.Option("--queries", help="For next: add the vector that ranks the items.")] = False,
    modules: Modules = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Write a table with a model's predictions added."""
    _start_jvm(verbose)
    from sparkseq.inference.request import Request, moment
    from sparkseq.spark import scoring
    from sparkseq.spark.io import paths
    from sparkseq.spark.session import get_session

    inputs = _inputs(model, modules, table, labels, device, allowed)
    request = Request(
        prefix, embeddings, per, labels is not None, (), moment(as_of), explain, evidence, summaries, steps, queries
    )
    spark = partial(get_session, verbose=verbose)
    _warn(scoring.predict(spark, inputs, request, output, overwrite))
    where = paths.predictions(spark, output)
    print(f"The predictions are in {scrubbed(where if '://' in where else output)}")


@app.command()
def drift(
    model: ModelPath,
    table: Input,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    labels: Labels = None,
    as_of: AsOf = None,
    modules: Modules = None,
    verbose: Verbose = False,
) -> None:
    """Compare a table's inputs with those that a model was trained on."""
    _start_jvm(verbose)
    from sparkseq.inference.request import moment
    from sparkseq.spark import scoring
    from sparkseq.spark.session import get_session

    inputs = _inputs(model, modules, table, labels, "cpu")
    figures, warnings = scoring.drift(partial(get_session, verbose=verbose), inputs, moment(as_of))
    _warn(warnings)
    if as_json:
        print(json.dumps(figures.to_pylist()))
    else:
        print(figures.to_pandas().to_string(index=False, na_rep="", float_format="{:.6g}".format))


@app.command()
def vectors(
    model: ModelPath,
    output: Annotated[str, typer.Argument(help="A new .parquet file.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Which one, if the model predicts several categories.")
    ] = None,
    modules: Modules = None,
) -> None:
    """Write a next model's item vectors, for a nearest-neighbour index."""
    from sparkseq.cli.vectors import write_vectors

    print(f"The vectors of {write_vectors(model, modules or [], target, output):,} items are in {scrubbed(output)}")


@app.command()
def export(
    model: ModelPath,
    output: Annotated[str, typer.Argument(metavar="FILE", help="A new .onnx file.")],
    per: Per = None,
    prefix: Annotated[str, typer.Option(help="Goes before the name of each prediction's output.")] = "",
    bags: Annotated[
        list[str] | None, typer.Option("--bag", metavar="COLUMN", help="A category input that holds arrays.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one ONNX file, which takes raw columns and needs only ONNX Runtime."""
    from sparkseq.cli.export import export_model

    print(export_model(model, output, per, prefix, tuple(bags or ()), overwrite))
    print(f"The model is in {scrubbed(output)}")


@app.command()
def inspect(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="A prepared data set, a model or a run; or several runs.")
    ],
) -> None:
    """Describe a prepared data set, a model or a run. Or compare runs: their scores, and the keys that differ."""
    from sparkseq.cli.comparison import compare
    from sparkseq.cli.inspection import describe

    if len(paths) > 1:
        compare(paths)
    else:
        describe(paths[0])


@app.command()
def doctor(
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Also check the executors, and a sum across them.")
    ] = False,
    output: Annotated[
        str | None, typer.Option(metavar="PATH", help="With --cluster: check that runs can be kept there.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="With --cluster: how many ranks. By default, as many as fit.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Show what is installed, what is missing, and how to mend it."""
    from sparkseq.cli.doctor import examine

    raise typer.Exit(0 if examine(cluster or bool(output or workers), output, workers, verbose) else 1)


@app.command()
def install_horovod() -> None:
    """Build Horovod against the installed torch, and install it."""
    from sparkseq.install.horovod_build import install

    install(lambda message: print(message, flush=True))


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _start_jvm(verbose: bool) -> None:
    """And meanwhile import torch, with the config's schema."""
    from sparkseq.importing import import_quickly
    from sparkseq.spark.session import start_jvm_early

    start_jvm_early(verbose)
    import_quickly("sparkseq.config.schema")


def _inputs(
    model: str, modules: list[str] | None, table: str, labels: str | None, device: str, allowed: str | None = None
) -> "Inputs":
    from sparkseq.config.files import read_source
    from sparkseq.spark.scoring import Inputs

    label_source = None if labels is None else read_source(labels, "--labels")
    allowed_source = None if allowed is None else read_source(allowed, "--allowed")
    return Inputs(model, modules or [], read_source(table), label_source, device, allowed_source)


def _job(
    path: str, overrides: list[str] | None, overwrite: bool, verbose: bool, terminal: Terminal, trains: bool = True
) -> "Job":
    _start_jvm(verbose)
    from sparkseq.config.files import read_config
    from sparkseq.spark.job import spark_job
    from sparkseq.spark.session import get_session

    config = read_config(path, overrides or ())
    return spark_job(config, lambda: get_session(config.train.workers, verbose, barriers=trains), terminal, overwrite)
