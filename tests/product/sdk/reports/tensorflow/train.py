"""Makes its own data, and leaves TensorFlow itself out so that the tests need not install it."""

import argparse
import os
from pathlib import Path

from utils.common import fit_line

parser = argparse.ArgumentParser()
parser.add_argument("--points", type=int, default=20)
slope = fit_line(parser.parse_args().points)
Path(os.environ["SM_MODEL_DIR"], "slope.txt").write_text(str(slope))
print(f"slope={slope} gpus={os.environ['SM_NUM_GPUS']}")
