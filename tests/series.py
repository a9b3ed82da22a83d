"""Series to test forecasts with."""

import numpy as np
import pandas as pd

import sparkseq
from sparkseq.config.files import make_config
from tests import support

KEYS = {"group_by": ["shop"], "order_by": ["day"]}
TASK = {"type": "forecast", "target": "sold", "horizon": 7}
INPUTS = {
    "promo": {"type": "category", "known_ahead": True},
    "price": {"type": "number", "known_ahead": True},
    "visits": "number",
    "weather": "category",
    "region": {"type": "category", "per": "sequence"},
    "area": {"type": "number", "per": "sequence"},
}
BRIEF = {"epochs": 2, "windows": 4, "batch_sequences": 16}


def sales(shops=8, days=70, seed=0):
    """Shuffled. A promotion doubles the sales, and the other inputs do nothing."""
    random, parts = np.random.default_rng(seed), []
    for shop in range(shops):
        dates, promo = pd.date_range("2024-01-01", periods=days), random.random(days) < 0.2
        usual = random.lognormal(4, 1) * random.uniform(0.5, 1.5, 7)[dates.dayofweek]
        columns = {
            "shop": f"s{shop}",
            "day": dates,
            "sold": usual * (1 + promo) * random.lognormal(0, 0.1, days),
            "promo": promo,
            "price": random.uniform(1, 2, days),
            "visits": random.normal(size=days),
            "weather": random.choice(["dry", "wet"], days),
            "region": "north" if shop % 2 else "south",
            "area": 100.0 + shop,
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts).sample(frac=1, random_state=seed).reset_index(drop=True)


def with_unknown_end(table, days=7):
    return table.assign(sold=table.sold.where(table.day <= table.day.max() - pd.Timedelta(days=days)))


def of_times(times, shops=2):
    """A series at these times for each shop."""
    values = 10 + np.sin(np.arange(len(times)))
    return pd.concat([pd.DataFrame({"shop": n, "day": times, "sold": values}) for n in range(shops)], ignore_index=True)


def fit(table, inputs=None, task=None, data=None, train=BRIEF, **more):
    return sparkseq.fit(table, inputs=inputs, task=TASK | (task or {}), data=KEYS | (data or {}), train=train, **more)


def config(output, inputs=None, task=None, data=None, model=None, train=BRIEF):
    sections = {"inputs": inputs or {}, "task": TASK | (task or {}), "model": model or {}, "train": train}
    return make_config(sections | {"data": {"train": "/unused"} | KEYS | (data or {}), "output": str(output)})


def prepare(table, output, **sections):
    return support.prepare(table, config(output, **sections))
