"""Made-up histories, and a report's text without a browser."""

import html
import re

import numpy as np
import pandas as pd

from tests import support

START = pd.Timestamp("2024-01-01")
INPUTS = {"amount": "number", "page": "category", "plan": "category"}


def tables(users=400):
    """Events, and a label row for each user. The targets follow from the mean `amount`, and `tier` from `plan`."""
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(users), random.integers(1, 5, users))
    level, plan = random.normal(size=users), random.integers(3, size=users)
    events = pd.DataFrame(
        {
            "user": owners,
            "at": START + pd.to_timedelta(random.integers(6, size=len(owners)), "D"),
            "amount": level[owners] + random.normal(0, 0.1, len(owners)),
            "page": random.choice(["home", "cart"], len(owners)),
        }
    )
    labels = pd.DataFrame(
        {
            "user": np.arange(users),
            "cutoff": START + pd.Timedelta(days=10),
            "plan": np.array(["a", "b", "c"])[plan],
            "left": np.where(level + random.normal(0, 0.7, users) > 0, "yes", "no"),
            "tier": np.where(random.random(users) < 0.8, plan, random.integers(3, size=users)),
            "value": 100 + 20 * level + random.normal(0, 5, users),
            "weight": random.uniform(0.2, 3, users),
        }
    )
    return events, labels


def fit(output, events, labels, task, inputs=INPUTS, data=None, train=None):
    """Returns the model, and its report."""
    data = support.EVENTS | {"labels": {"source": labels, "as_of": "cutoff"}, "validation": 0.25} | (data or {})
    train = {"epochs": 1, "batch_tokens": 256} | (train or {})
    model = support.fit(events, output, inputs=inputs, task=task, data=data, train=train)
    return model, (output / "report.html").read_text()


def text(page):
    return " ".join(html.unescape(re.sub("<.*?>", "", page)).split())


def cells(page, identifier):
    """Of the first table from this element on."""
    table = page.partition(f'id="{identifier}"')[2].partition("</table>")[0]
    rows = re.findall("<tr>(.*?)</tr>", table, re.DOTALL)
    return [[text(cell) for cell in re.findall("<t[hd].*?>(.*?)</t[hd]>", row, re.DOTALL)] for row in rows]
