"""Scales the table in ROOT/input/raw.csv, whose first column is the label, and writes ROOT/train/train.csv."""

import sys

import pandas as pd
from sklearn.preprocessing import StandardScaler

root = sys.argv[1]
table = pd.read_csv(f"{root}/input/raw.csv", header=None, dtype=float).dropna()
table.iloc[:, 1:] = StandardScaler().fit_transform(table.iloc[:, 1:])
table.to_csv(f"{root}/train/train.csv", header=False, index=False)
