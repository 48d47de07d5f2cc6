"""Train on three UCI sets from a low, a default and a high rate, with and without the callback.

python examples/uci.py
"""

import argparse
import logging

import keras
import numpy as np

from common import network, split, uci_sets
from keras_qlr import QLearningRateScheduler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
epochs = parser.parse_args().epochs

# A backend announces itself when it first trains, and TensorFlow warns when it has traced many
# models. Either would break up the table.
logging.getLogger("tensorflow").setLevel(logging.ERROR)
network(1, keras.optimizers.Adam()).fit(np.ones((1, 1)), np.ones((1, 1)), verbose=0)

print(f"{'':24}{'constant rate':>18}{'with the callback':>20}")
print(f"{'data set':15}{'Adam at':>9}" + f"{'loss':>9}{'accuracy':>10}" * 2)
for name, data in uci_sets():
    train, validation, test = split(data, seed=0)
    for rate in (1e-5, 1e-3, 1e-1):
        line = f"{name:15}{rate:9g}"
        for callbacks in ([], [QLearningRateScheduler()]):
            keras.utils.set_random_seed(0)
            model = network(train[0].shape[1], keras.optimizers.Adam(rate))
            model.fit(
                *train, epochs=epochs, validation_data=validation, callbacks=callbacks, verbose=0
            )
            loss, accuracy = model.evaluate(*test, verbose=0)
            line += f"{loss:9.3f}{accuracy:10.1%}"
        print(line, flush=True)
