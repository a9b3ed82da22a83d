"""`sparkseq drift` for spark-submit: it takes the same arguments."""

import sys

from sparkseq.cli import main

if __name__ == "__main__":
    main(["drift", *sys.argv[1:]])
