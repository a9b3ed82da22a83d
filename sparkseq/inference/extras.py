"""The columns that a request can add to the tasks' own. Each has a value for a whole sequence."""

from collections.abc import Iterator

import pyarrow as pa

from sparkseq.columns.arrays import Ints
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.encoding import SummarisedHistories
from sparkseq.errors import InputError
from sparkseq.examples.examples import Examples
from sparkseq.inference.continuation import Continuer
from sparkseq.inference.items import as_vectors, label_heads
from sparkseq.inference.reasons import EVIDENCE, REASONS, Evidence, reasons
from sparkseq.inference.request import Request
from sparkseq.model.attribution import Attributor
from sparkseq.model.network import Network
from sparkseq.tasks.encoder_output import StreamState


def attributor_for(network: Network, key: str) -> Attributor:
    attributor = None if network.preprocessor.series else Attributor(network)
    if not (attributor and attributor.tasks):
        raise InputError(
            f"{key}: this model has no single score for a sequence to account for.\n"
            "That takes classify, multilabel, or regress of one number, with one answer for each sequence."
        )
    return attributor


class Extras:
    def __init__(self, network: Network, request: Request) -> None:
        self._request, self._summaries = request, network.preprocessor.summaries
        self._embeds = request.embeddings and bool(network.preprocessor.spec.targets)  # `embed` gives them anyway.
        self._attributor = None
        if request.explain or request.evidence:
            self._attributor = attributor_for(network, "explain" if request.explain else "evidence")
        if request.summaries and not self._summaries:
            raise InputError("summaries: this model has none.\nThey come with data.summaries, on event rows.")
        self._queried = label_heads(network, "queries") if request.queries else []
        self._continuer = None if request.steps is None else Continuer(network, request.steps)
        self.warnings = self._continuer.warnings if self._continuer else []

    def fields(self) -> Iterator[pa.Field]:
        """Without the request's prefix."""
        if self._embeds:
            yield pa.field("embedding", pa.large_list(pa.float32()))
        if self._request.summaries:
            yield pa.field("summaries", pa.struct([(name, pa.float32()) for name in self._summaries]))
        for task, _ in self._queried:
            yield pa.field(f"{task.column_prefix}query", pa.large_list(pa.float32()))
        yield from self._continuer.fields() if self._continuer else ()
        for task in self._attributor.tasks if self._attributor else ():
            if self._request.explain:
                yield pa.field(f"{task.column_prefix}reasons", REASONS)
            if self._request.evidence:
                yield pa.field(f"{task.column_prefix}evidence", EVIDENCE)

    def columns(
        self,
        examples: Examples,
        summarised: SummarisedHistories | None,
        sequences: Ints,
        batch: Batch,
        past: StreamState,
    ) -> Iterator[pa.Array]:
        """For a batch of these `sequences` of the examples. `past` is what the model made of it."""
        if self._embeds:
            yield as_vectors(past.pooled.flatten(1))
        if summarised and self._request.summaries:
            values = [pa.array(own, from_pandas=True) for own in summarised.matrix[sequences].T]
            yield pa.StructArray.from_arrays(values, list(self._summaries))
        for _, head in self._queried:
            yield as_vectors(head.query_vectors(past.output))
        yield from self._continuer(batch, past) if self._continuer else ()
        if not (attributor := self._attributor):
            return
        for task in attributor.tasks:
            attribution = attributor(task, batch)
            if self._request.explain:
                yield reasons(attribution, attributor.inputs)
            if self._request.evidence:
                yield Evidence(examples, summarised, attributor.inputs, self._summaries)(attribution, batch, sequences)
