"""Reads one array 24 times and another 8 times."""

import numpy as np


def table():
    return np.ones(1 << 19)


def main():
    hot = table()
    warm = table()
    print(sum(hot.sum() for _ in range(24)), sum(warm.sum() for _ in range(8)))


main()
