"""Tables to train on and stranger ones to serve, and `predict`'s answers in the form of an exported model's."""

import datetime
import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import tokenizers
import torch

from sparkseq.export.check import check
from sparkseq.export.model import Options, to_onnx
from tests.export.service import Service

START = pd.Timestamp("2024-01-01")
EVENTS = {"group_by": ["user"], "order_by": ["at", "line"]}
INPUTS = {
    "at": "time",
    "kind": "category",
    "amount": "number",
    "pulse": "number",
    "place": "number",
    "note": "text",
    "tags": "category",
    "due": "time",
    "region": {"type": "category", "per": "sequence"},
    "rooms": {"type": "number", "per": "sequence"},
    "opened": {"type": "time", "per": "sequence"},
    "motto": {"type": "text", "per": "sequence"},
}
LABEL_INPUTS = {"age": "number", "plan": "category", "joined": "time"}


def events(users=40, longest=20, seed=0, strange=False, items=30):
    """In order, and often several to a moment. Strange ones have nulls, and values that the others never have."""
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), [1, longest, *random.integers(1, min(longest, 30), users - 2)])
    count = len(user)
    hours = random.integers(3, size=count) * random.exponential(30, count)
    at = START + pd.to_timedelta(pd.Series(hours).groupby(user).cumsum() + user, "h").dt.floor("us")

    def words(most, known):
        return [random.choice(known, size).tolist() for size in random.integers(most + 1, size=count)]

    columns = {
        "kind": random.choice(["view", "buy", "search", *["never seen"] * strange], count).tolist(),
        "item": random.integers(items + 5 * strange, size=count).tolist(),
        "amount": (random.lognormal(0, 3, count) * random.choice([1, -1e3] if strange else [1], count)).tolist(),
        "pulse": [own if own > 72 else None for own in random.normal(70, 9, count)],
        "place": np.column_stack([random.normal(size=count), random.lognormal(0, 3, count)]).tolist(),
        "note": list(map(" ".join, words(3, ["good", "Bad", "late", *["novel", "GOOD"] * strange]))),
        "tags": words(2, ["a", "b", "c", *["z", None] * strange]),
        "due": (at + pd.to_timedelta(random.integers(-99, 99, count), "h")).tolist(),
    }
    shared = {
        "region": random.choice(["north", "south", *["moon"] * strange], users).tolist(),
        "rooms": random.integers(1, 6 + 50 * strange, users).tolist(),
        "opened": [START - pd.Timedelta(days=own) for own in random.integers(900, size=users)],
        "motto": list(map(" ".join, random.choice(["go", "on", "now", *["never"] * strange], (users, 2)))),
    }
    for own in (*columns.values(), *shared.values()) if strange else ():
        for place in np.flatnonzero(random.random(len(own)) < 0.2):
            own[place] = None
    columns |= {name: [own[index] for index in user] for name, own in shared.items()}
    line = np.arange(count)
    targets = {"left": user % 3 == 0, "spent": 1e3 * (user % 7), "likes": [["x", "y", "z"][: own % 4] for own in user]}
    return pa.table({"user": user, "at": at, "line": line, "day": line // 3 * 2.5, **columns, **targets})


def labels(table, seed=0, strange=False):
    """Two rows for each user: one at an event's very time, which may be the first, and one after them all."""
    random = np.random.default_rng(seed)
    frame = table.select(["user", "at"]).to_pandas()
    early, late = frame.groupby("user").sample(random_state=seed), frame.groupby("user").tail(1)
    rows = pd.concat([early, late.assign(at=late["at"] + pd.Timedelta(days=9))], ignore_index=True)
    rows = rows.rename(columns={"at": "cutoff"})
    rows["age"] = random.uniform(20, 70 + 900 * strange, len(rows))
    rows["plan"] = random.choice(["free", "paid", *["gold"] * strange], len(rows))
    rows["joined"] = START - pd.to_timedelta(random.integers(99, size=len(rows)), "D")
    for name in LABEL_INPUTS if strange else ():
        rows[name] = rows[name].mask(random.random(len(rows)) < 0.2)
    return pa.table(rows.assign(churned=random.random(len(rows)) < 0.4))


def shaken(model):
    """With every weight far from where it starts. Those of a null and of an unseen value start alike."""
    with torch.no_grad():
        for weight in model._network.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model


def serve(model, **options):
    content = to_onnx(model._network, Options(**options)).SerializeToString()
    check(model._network, Options(**options), content)
    return Service(content)


@cache
def _pieces(description, text):
    compiled = tokenizers.Tokenizer.from_str(description).compile()
    (encoded,) = compiled.encode_batch([text], add_special_tokens=False, padding=None, truncation=None)
    pieces = {number: piece for piece, number in compiled.get_vocab().items()}
    return [pieces[number] for number in encoded.ids]


def _raw(cell, column):
    if "tokenizer" in column and isinstance(cell, str):
        return list(_pieces(column["tokenizer"], cell))
    if column["type"] == "text" and isinstance(cell, str):
        return re.findall(r"\w+|[^\w\s]+", cell)
    if isinstance(cell, list):
        return [_raw(own, column) for own in cell]
    return cell.replace(tzinfo=datetime.UTC).timestamp() if isinstance(cell, datetime.datetime) else cell


def sequences(service, table, key=None, label_rows=None, as_of="cutoff"):
    """For each prediction, its columns. Event rows must be sorted."""
    inputs, rows = service.described["inputs"], table.to_pylist()
    if key is None:
        return [{name: _raw(row[name], column) for name, column in inputs.items()} for row in rows]
    by_key = {}
    for row in rows:
        by_key.setdefault(row[key], []).append(row)
    found = []
    for subject in label_rows.to_pylist() if label_rows else [{key: own} for own in sorted(by_key)]:
        own = by_key.get(subject[key], [])
        if label_rows and "as_of" not in inputs:
            own = [row for row in own if row[service.described["order_by"][0]] < subject[as_of]]
        whole = (own[0] if own else {}) | subject | {"as_of": subject.get(as_of)}
        found.append(
            {
                name: [_raw(row[name], column) for row in own]
                if column["per"] == "token"
                else _raw(whole.get(name), column)
                for name, column in inputs.items()
            }
        )
    return found


def _as_text(label):
    if isinstance(label, list):
        return list(map(_as_text, label))
    return str(label).lower() if isinstance(label, bool) else "(end)" if label is None else str(label)


def assert_agree(service, answers, predicted, key=None):
    """Each sequence's outputs are `predict`'s rows for it, to 1e-4. Labels are compared as text."""
    rows = predicted.to_pylist()
    groups = [[row] for row in rows]
    if key and len(rows) > len(answers):
        groups = [[row for row in rows if row[key] == own] for own in sorted({row[key] for row in rows})]
    assert len(answers) == len(groups) > 0
    for outputs, group in zip(answers, groups, strict=True):
        for declared in service.session.get_outputs()[: len(outputs)]:
            column, _, field = declared.name.partition(".")
            cells = [row[column] for row in group]
            if declared.shape[0] == 1:
                cells = cells[-1:]
            else:
                cells = cells if key else cells[0]
                cells = cells if declared.shape[0] == "tokens" else [own for own in cells if own is not None]
            if field:
                filler = "" if field == "label" else np.nan
                cells = [[own[field] for own in cell] + [filler] * (declared.shape[1] - len(cell)) for cell in cells]
            if declared.type == "tensor(string)":
                found = outputs[declared.name]
                assert found == _as_text(cells) or (found[-1] == "" and cells[-1] is None), declared.name
            else:
                expected = np.array(cells, np.float64)
                np.testing.assert_allclose(outputs[declared.name], expected, 1e-4, 1e-4, err_msg=declared.name)


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name, own in first.items():
        if np.array(own).dtype.kind == "f":
            np.testing.assert_allclose(own, second[name], 1e-4, 1e-4, err_msg=name)
        else:
            assert own == second[name], name
