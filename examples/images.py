"""Train a CNN on the digits 0 to 4, then fine-tune it on a few examples of 5 to 9.

    python examples/images.py [--plot run.png]

Both stages start from a rate that would wreck them. The callback tells from the weights that the
second model is pretrained, and opens more gently.
"""

import argparse

import keras
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_qlr import QLearningRateScheduler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--plot", metavar="FILE", help="draw the first stage's run")
args = parser.parse_args()

keras.utils.set_random_seed(0)
x, y = load_digits(return_X_y=True)
x = x.reshape(-1, 8, 8, 1) / 16
convolutions = [layers.Conv2D(16, 3, activation="relu"), layers.Conv2D(32, 3, activation="relu")]
body = keras.Sequential([keras.Input((8, 8, 1)), *convolutions, layers.Flatten()])

for stage, digits, rows in (("From scratch", y < 5, 700), ("Fine-tuned", y >= 5, 160)):
    train_x, test_x, train_y, test_y = train_test_split(x[digits], y[digits] % 5, train_size=rows)
    model = keras.Sequential([body, layers.Dense(5, "softmax")])
    model.compile(
        keras.optimizers.Adam(1.0), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    scheduler = QLearningRateScheduler()
    model.fit(
        train_x, train_y, epochs=args.epochs, validation_split=0.2, callbacks=[scheduler], verbose=0
    )
    loss, accuracy = model.evaluate(test_x, test_y, verbose=0)
    print(f"{stage}: test loss {loss:.3f}, accuracy {accuracy:.1%}")
    if args.plot and stage == "From scratch":
        scheduler.plot()[0].figure.savefig(args.plot)
