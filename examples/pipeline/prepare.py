"""Splits scikit-learn's digits into a table for training and one for testing, with the label first."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

pixels, labels = load_digits(return_X_y=True)
train_rows, test_rows = train_test_split(np.column_stack([labels, pixels]), random_state=0)
for part, rows in {"train": train_rows, "test": test_rows}.items():
    np.savetxt(f"/opt/ml/processing/{part}/digits.csv", rows, fmt="%d", delimiter=",")
    print(f"{part}: {len(rows)} images")
