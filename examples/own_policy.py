"""Learn a policy for one model and data set, save it, and train with it.

python examples/own_policy.py
"""

import argparse

import keras
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from keras_qlr import QLearningRateScheduler, learn_policy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--out", default="wine.json")
args = parser.parse_args()

x, test_x, y, test_y = train_test_split(*load_wine(return_X_y=True), random_state=0)
mean, deviation = x.mean(axis=0), x.std(axis=0)
x, test_x = (x - mean) / deviation, (test_x - mean) / deviation


def build_model() -> keras.Model:
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((13,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


learn_policy(build_model, x, y, epochs=20, rounds=args.rounds, out=args.out)

model = build_model()
model.fit(
    x, y, epochs=20, validation_split=0.2, callbacks=[QLearningRateScheduler(args.out)], verbose=0
)
print("Test loss {:.3f}, accuracy {:.1%}".format(*model.evaluate(test_x, test_y, verbose=0)))
