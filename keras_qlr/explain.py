"""`python -m keras_qlr.explain`."""

import sys

from keras_qlr.cli.explain import main

if __name__ == "__main__":
    sys.exit(main())
