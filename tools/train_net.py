#!/usr/bin/env python
"""Train or evaluate a model. The same as `irisrcnn train`."""

import sys

from irisrcnn.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]], prog_name="irisrcnn")
