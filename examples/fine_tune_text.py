"""Fine-tune MiniLM to tell NumPy's documentation from pandas's, with and without the callback.

Needs the `fine-tune` extra, and downloads the checkpoint.
"""

import keras
import keras_hub
import numpy as np
import pandas as pd

from keras_qlr import QLearningRateScheduler

PRESET = "hf://sentence-transformers/all-MiniLM-L6-v2"

docs = [[getattr(v, "__doc__", "") or "" for v in vars(m).values()] for m in (np, pd.DataFrame)]
lines = [sorted({s.strip() for d in part for s in d.splitlines() if len(s) > 50}) for part in docs]
rng = np.random.default_rng(0)
y = rng.permutation(1000) % 2
shuffled = [iter(rng.permutation(part).tolist()) for part in lines]
tokenize = keras_hub.models.TextClassifierPreprocessor.from_preset(PRESET, sequence_length=24)
x = {name: np.asarray(v) for name, v in tokenize([next(shuffled[label]) for label in y]).items()}
train, test = (({n: v[rows] for n, v in x.items()}, y[rows]) for rows in np.s_[:500, 500:])

for name, callbacks in (("Constant rate", []), ("With the callback", [QLearningRateScheduler()])):
    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.Backbone.from_preset(PRESET)
    first_token = backbone.output["sequence_output"][:, 0]
    model = keras.Model(backbone.input, keras.layers.Dense(1, "sigmoid")(first_token))
    model.compile(keras.optimizers.AdamW(5e-5), "binary_crossentropy", metrics=["accuracy"])
    model.fit(*train, 16, epochs=3, validation_split=0.2, callbacks=callbacks, verbose=2)
    loss, accuracy = model.evaluate(*test, verbose=0)
    print(f"{name}: test loss {loss:.3f}, accuracy {accuracy:.1%}")
