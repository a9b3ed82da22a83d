"""`sparkseq run` for spark-submit: it takes the same arguments."""

import sys

from sparkseq.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
