"""Three updates a stage of a paper preset at full size, on a corpus of made-up words.

Usage: python -m benchmarks.paper_size frg_paper|cvae_paper FOLDER
"""

import sys
from pathlib import Path

from benchmarks.made_up import write_corpus
from focusjax.apps.cli.app import main

if __name__ == "__main__":
    preset, folder = sys.argv[1], Path(sys.argv[2])
    if preset == "frg_paper":  # histories of up to 200 tokens
        write_corpus(folder / "corpus", turns=16, length=13, conversations=800)
    else:  # short pairs, since an update has 1,024 of them
        write_corpus(folder / "corpus", turns=2, length=4, conversations=20 * 1024)
    settings = ["data.tokenizer=words", "train.max_steps=3", "train.log_every=1", "train.buckets=1"]
    main(["train", preset, "--data", f"{folder}/corpus", "--out", f"{folder}/run", *settings])
