"""Search schedule rules for a small network on each UCI set, and save them.

python examples/rule_search.py
"""

import argparse
from pathlib import Path

import keras

from common import network, split, uci_sets
from keras_qlr import CEPolicySearch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=60, help="for each search")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--out", type=Path, default=Path(), help="the folder for the policies")
args = parser.parse_args()

for name, data in uci_sets():
    print(f"\n{name}")
    train, validation, test = split(data, seed=0)
    keras.utils.set_random_seed(0)
    model = network(train[0].shape[1], keras.optimizers.Adam())
    search = CEPolicySearch(*train, validation_data=validation, max_seconds=args.seconds)
    model.fit(*train, epochs=args.epochs, validation_data=validation, callbacks=[search], verbose=0)
    search.best_policy.save(args.out / f"{name}-rules.json")
    print("Test loss {:.3f}, accuracy {:.1%}".format(*model.evaluate(*test, verbose=0)))
