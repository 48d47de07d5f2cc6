import keras
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    # It optimises the input pipeline anew at each epoch, which is most of a tiny model's time.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


@pytest.fixture(autouse=True)
def seeded():
    """Layers draw their seeds when they are made, so no test may inherit another's state."""
    keras.utils.set_random_seed(0)
