"""Logs all its settings first, which is what pushes the cause out of a FailureReason on AWS."""

import argparse
import os
import sys
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--activation", choices=["ReLU", "Tanh"])
parser.add_argument("--batch_size", type=int)
parser.add_argument("--dropout", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--freeze_features", type=bool)
parser.add_argument("--hidden_size", type=int)
parser.add_argument("--learning_rate", type=float)
parser.add_argument("--optimizer", choices=["Adam", "SGD"])
parser.add_argument("--output_size", type=int)
parser.add_argument("--seed", type=int)
parser.add_argument("--weight_decay", type=float)
settings = parser.parse_args()
for stage in ("data", "model", "loss", "optimizer", "loop"):
    print(f"[INFO] The {stage} gets {vars(settings)}", file=sys.stderr)

torch.manual_seed(settings.seed)
lines = Path(os.environ["SM_CHANNEL_TRAIN"], "rows.csv").read_text().split()
rows = torch.tensor([[float(cell) for cell in line.split(",")] for line in lines])
model = torch.nn.Sequential(
    torch.nn.Linear(2, settings.hidden_size).requires_grad_(not settings.freeze_features),
    getattr(torch.nn, settings.activation)(),
    torch.nn.Dropout(settings.dropout),
    torch.nn.Linear(settings.hidden_size, settings.output_size),
)
optimizer = getattr(torch.optim, settings.optimizer)(
    model.parameters(), lr=settings.learning_rate, weight_decay=settings.weight_decay
)
for epoch in range(settings.epochs):
    for batch in rows.split(settings.batch_size):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batch[:, 1:]), batch[:, 0].long())
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss={loss.item():.3f} frozen={settings.freeze_features}")
torch.save(model.state_dict(), Path(os.environ["SM_MODEL_DIR"], "model.pt"))
