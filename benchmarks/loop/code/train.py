"""Fits a random forest to the prepared table. The benchmark edits the number of trees between runs."""

import os

import joblib
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

TREES = 100

table = pd.read_csv(os.path.join(os.environ["SM_CHANNEL_TRAIN"], "train.csv"), header=None).to_numpy()
model = RandomForestClassifier(TREES, random_state=0).fit(table[:, 1:], table[:, 0])
joblib.dump(model, os.path.join(os.environ["SM_MODEL_DIR"], "model.joblib"))
