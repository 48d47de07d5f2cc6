"""`python -m keras_qlr.learn`."""

import sys

from keras_qlr.cli.learn import main

if __name__ == "__main__":
    sys.exit(main())
