import keras
from sklearn.datasets import load_digits

from keras_qlr import QLearningRateScheduler

x, y = load_digits(return_X_y=True)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.Adam(1e-6), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x / 16, y, epochs=10, validation_split=0.2, callbacks=[QLearningRateScheduler(verbose=1)])
