"""What bucketing by length costs in quality, against the same model trained on shuffled batches.

    python benchmarks/bucketing.py DATA [NAME ...] [--seeds 3]

The bucketed runs are those of quality.py. Each has a twin with the same data, initial weights, settings and number
of steps, whose batches are drawn from all lengths at random and padded to their longest sequence.
"""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import quality

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.loader import Loader
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.run.run_folder import METRICS, RunFolder
from sparkseq.spark.session import cores
from sparkseq.worker import rank
from sparkseq.worker.launch_spec import LaunchSpec


class Shuffled(Loader):
    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        files = [shard.file for shard in self.plan.split.shards]
        if not files[0].startswith("train"):  # The batches make no difference to a score.
            yield from super().epoch(epoch, start)
            return
        rows = pa.concat_tables(pa.ipc.open_file(self._folder.read(file)).read_all() for file in files)
        (rows,) = rows.combine_chunks().to_batches()
        order = np.random.default_rng([self.plan.seed, epoch]).permutation(len(rows))
        for chosen in np.array_split(order, self.plan.steps)[start:]:
            encoded = rows.take(chosen)
            yield Batch.of(encoded, self._preprocessor, int(encoded["length"].to_numpy().max()))


def shuffled_twin(output: str) -> dict[str, float]:
    """Its test metrics. It trains in this process, where the loader can be replaced."""
    twin = RunFolder(f"{output}-shuffled")
    if not twin.finished:
        shutil.copytree(Path(output, "data"), str(twin.data), dirs_exist_ok=True)
        twin.save_config(RunFolder(output).config())
        with mock.patch.object(rank, "Loader", Shuffled):
            rank.train(LaunchSpec(output=str(twin.root)), RankInfo.in_process(cores()))
    return twin.root.read_json(METRICS)["test"]


def main() -> None:
    arguments = quality.parse_arguments(__doc__, ["snips-intent", "snips-slots", "imdb"])
    table = ["| data | bucketed | each seed | shuffled | each seed | difference, in points |", "|---" * 6 + "|"]
    for name in arguments.names:
        measure, bucketed, shuffled = str(quality.BENCHMARKS[name].measure), [], []
        for seed in range(arguments.seeds):
            config, metrics = quality.train(name, seed, arguments)
            bucketed.append(metrics["test"][measure])
            shuffled.append(shuffled_twin(config.output)[measure])
        difference = 100 * (statistics.mean(bucketed) - statistics.mean(shuffled))
        table.append(f"| {name} | {quality.summary(bucketed)} | {quality.summary(shuffled)} | {difference:+.2f} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
