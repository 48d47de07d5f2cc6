"""Fine-tune ResNet-18 on a few hundred handwritten digits, with and without the callback.

Needs the `fine-tune` extra, and downloads the checkpoint.
"""

import keras
import keras_hub
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_qlr import QLearningRateScheduler

digits, y = load_digits(return_X_y=True)
x = (digits / 8 - 1).reshape(-1, 8, 8, 1).repeat(4, axis=1).repeat(4, axis=2).repeat(3, axis=3)
train_x, test_x, train_y, test_y = train_test_split(x, y, train_size=480, random_state=0)

for name, callbacks in (("Constant rate", []), ("With the callback", [QLearningRateScheduler()])):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras_hub.models.Backbone.from_preset("hf://timm/resnet18.a1_in1k"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train_x, train_y, 16, epochs=3, validation_split=0.2, callbacks=callbacks, verbose=2)
    loss, accuracy = model.evaluate(test_x, test_y, verbose=0)
    print(f"{name}: test loss {loss:.3f}, accuracy {accuracy:.1%}")
