"""Writes small made-up tables into data/, one for each config in conf/ but the demo's.

They show the shape of table that each job reads, and hold a pattern that it can learn in seconds.
"""

from pathlib import Path

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
PAGES = ["home", "search", "item", "basket", "pay", "help"]


def reviews(random: np.random.Generator) -> pd.DataFrame:
    """A "not" turns the verdict round, so counting words does not do."""
    verdicts = [["dull", "poor", "awful"], ["good", "great", "moving"]]
    filler = ["the", "film", "cast", "plot", "was", "and", "a"]
    rows = []
    for good, negated in random.integers(2, size=(2000, 2)):
        before, after = (random.choice(filler, random.integers(1, 15)) for _ in range(2))
        words = [*before, *["not"] * negated, random.choice(verdicts[good]), *after]
        rows.append((" ".join(words), "positive" if good != negated else "negative"))
    return pd.DataFrame(rows, columns=["review", "sentiment"])


def commands(random: np.random.Generator) -> pd.DataFrame:
    """Only the word before a city tells its tag."""
    cities, rows = ["oslo", "lima", "new york", "cape town", "rio de janeiro"], []
    for _ in range(1500):
        words = str(random.choice(["fly", "book a flight", "find me a seat"])).split()
        tags = ["O"] * len(words)
        for side in random.permutation(["from", "to"])[: random.integers(1, 3)]:
            city = str(random.choice(cities)).split()
            words += [str(side), *city]
            tags += ["O", f"B-{side}", *[f"I-{side}"] * (len(city) - 1)]
        rows.append((words, tags))
    return pd.DataFrame(rows, columns=["words", "tags"])


def engines(random: np.random.Generator) -> pd.DataFrame:
    """Wear shows faintly in noisy sensors."""
    parts = []
    for engine, life in enumerate(random.integers(80, 200, size=120)):
        left = np.arange(life)[::-1]
        wear, noise = np.exp(-left / 40), random.normal(size=(2, life))
        readings = {"heat": 600 + 10 * wear + noise[0], "pressure": 14 - wear + 0.2 * noise[1]}
        parts.append(
            pd.DataFrame({"engine": engine, "cycle": np.arange(life), **readings, "remaining": left.clip(0, 80)})
        )
    return pd.concat(parts)


def clicks(random: np.random.Generator) -> pd.DataFrame:
    """A user keeps to a stride of their own through the pages. Some start asking for help, and then leave."""
    parts = []
    for user in range(600):
        at = START + pd.to_timedelta(np.sort(random.integers(180 * 86_400, size=random.integers(30, 90))), "s")
        leaves = START + pd.Timedelta(days=random.integers(40, 360))
        pages = np.cumsum(np.full(len(at), random.integers(1, 4))) % 5
        pages[(at > leaves - pd.Timedelta(days=45)) & (random.random(len(at)) < 0.4)] = 5
        parts.append(pd.DataFrame({"user": f"u{user}", "at": at, "page": np.take(PAGES, pages)})[at < leaves])
    return pd.concat(parts)


def churn(events: pd.DataFrame) -> pd.DataFrame:
    """On the first of each month, for the users seen in the month before: will the next month be their last?"""
    seen, month = events.groupby("user")["at"].max(), pd.Timedelta(days=30)
    rows = [
        (user, cutoff, last < cutoff + month)
        for cutoff in pd.date_range("2024-02-01", "2024-05-01", freq="MS")
        for user, last in seen[seen > cutoff - month].items()
    ]
    return pd.DataFrame(rows, columns=["user", "cutoff", "churned"])


def purchases(random: np.random.Generator) -> pd.DataFrame:
    """The shelves stand in a ring. A customer buys a few things from each, and moves on to the next."""
    shelves, per_shelf, parts = 120, 10, []
    for customer in range(2000):
        count = random.integers(5, 15)
        shelf = (random.integers(shelves) + np.cumsum(random.random(count) < 0.3)) % shelves
        items = pd.unique(shelf * per_shelf + random.integers(per_shelf, size=count))
        at = START + pd.to_timedelta(np.sort(random.integers(180 * 86_400, size=len(items))), "s")
        parts.append(pd.DataFrame({"customer": customer, "at": at, "item": [f"sku{item}" for item in items]}))
    return pd.concat(parts)


def tickets(random: np.random.Generator) -> pd.DataFrame:
    """How a ticket came in tells its route. A fix may fail its review, and be made again."""
    hours, rows = {"triage": 1, "reply": 4, "fix": 30, "review": 8, "close": 48}, []
    for ticket in range(1500):
        first, at = random.choice(["question", "bug"]), START + pd.Timedelta(hours=3 * ticket)
        work = ["reply"] if first == "question" else ["fix", "review"] * random.geometric(0.7)
        rows.append((ticket, at, first))
        for activity in ["triage", *work, "close"]:
            at += pd.Timedelta(minutes=round(60 * hours[activity] * random.lognormal(0, 0.2)))
            rows.append((ticket, at, activity))
    return pd.DataFrame(rows, columns=["ticket", "at", "activity"])


def sensors(random: np.random.Generator) -> pd.DataFrame:
    """A few long waves. A fault turns one reading's sign, which leaves it within the usual range."""
    parts, minutes = [], np.arange(5000)
    for machine in range(8):
        wave = np.sin(minutes / random.uniform(2, 4)) + random.normal(0, 0.03, len(minutes))
        fault = (random.random(len(minutes)) < 0.002) & (np.abs(wave) > 0.7)
        at = START + pd.to_timedelta(minutes, "min")
        parts.append(
            pd.DataFrame({"machine": machine, "at": at, "level": np.where(fault, -wave, wave), "fault": fault})
        )
    return pd.concat(parts)


def dates(random: np.random.Generator) -> pd.DataFrame:
    days = pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(36_500, size=3000), "D")
    spellings = random.choice(["%d %B %Y", "%b %d, %Y", "%A %d.%m.%Y"], len(days))
    return pd.DataFrame(
        {"written": list(map(pd.Timestamp.strftime, days, spellings)), "iso": days.strftime("%Y-%m-%d")}
    )


def clips(random: np.random.Generator) -> pd.DataFrame:
    """A square that drifts one pixel a frame, in one of four directions, on a torus."""
    square, rows = np.pad(np.ones((2, 2)), (0, 6)), []
    for _ in range(300):
        start, direction = random.integers(8, size=2), random.choice([(0, 1), (1, 0), (0, -1), (-1, 0)])
        rows.append([np.roll(square, start + t * direction, (0, 1)).tolist() for t in range(random.integers(4, 8))])
    return pd.DataFrame({"frames": rows})


def sales(random: np.random.Generator) -> pd.DataFrame:
    """Shops of all sizes, with a weekly pattern and promotions. The last 14 days are planned, and have no sales yet."""
    days, parts = pd.date_range(START, periods=214), []
    for shop in range(60):
        promo = random.random(len(days)) < 0.15
        weekly = random.uniform(0.6, 1.4, 7)[days.dayofweek]
        level = random.lognormal(4, 0.7) * np.exp(random.normal(0, 0.01, len(days)).cumsum())
        sold = np.where(days < days[-14], random.poisson(level * weekly * (1 + 0.8 * promo)), np.nan)
        parts.append(pd.DataFrame({"shop": f"s{shop}", "day": days.date, "promo": promo, "sold": sold}))
    return pd.concat(parts)


if __name__ == "__main__":
    makers = (reviews, commands, engines, clicks, sensors, dates, clips, sales, purchases, tickets)
    tables = {make.__name__: make(np.random.default_rng(0)) for make in makers}
    Path("data").mkdir(exist_ok=True)
    tables["churn"] = churn(tables["clicks"])
    tables["in_stock"] = tables["purchases"][["item"]].drop_duplicates()[::2]
    tables["open_tickets"] = tables["tickets"].groupby("ticket").head(2)[-100:]
    for name, table in tables.items():
        table.to_parquet(f"data/{name}.parquet", index=False)
        print(f"data/{name}.parquet: {len(table):,} rows of {', '.join(table.columns)}")
