import keras
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """Layers draw their seeds when they are made, so no test may inherit another's state."""
    keras.utils.set_random_seed(0)
