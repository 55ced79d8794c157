"""One script that trains a classifier of irises, and is also the handler that serves it.

trainshed train examples/iris/model.py
trainshed deploy last --name iris --reload
"""

import os

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression


def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))


# A model's server imports this script, and must not train again.
if __name__ == "__main__":
    irises = load_iris()
    species = irises.target_names[irises.target]
    model = LogisticRegression(max_iter=1000).fit(irises.data, species)
    print(f"train_accuracy={model.score(irises.data, species):.3f}")
    joblib.dump(model, os.path.join(os.environ["SM_MODEL_DIR"], "model.joblib"))
