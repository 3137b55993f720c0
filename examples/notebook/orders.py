"""A pandas job with one slow line: it copies the whole table for each month that it adds."""

import sys

import hmtt
import numpy as np
import pandas as pd

MONTHS = 24


def load(month: int, rows: int) -> pd.DataFrame:
    numbers = np.arange(month * rows, (month + 1) * rows)
    return pd.DataFrame({"customer": numbers * 7919 % 1009, "price": numbers % 100 / 4})


@hmtt.region("job")
def best_customer(rows: int) -> int:
    orders = load(0, rows // MONTHS)
    for month in range(1, MONTHS):
        new = load(month, rows // MONTHS)
        # Slow: join all of them at once.
        orders = pd.concat([orders, new], ignore_index=True)
    totals = orders.groupby("customer")["price"].sum()
    return int(totals.idxmax())


if __name__ == "__main__":
    best_customer(int(sys.argv[1]))
