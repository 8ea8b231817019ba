"""How long the search for near-duplicates takes, on synthetic questions as many as MedMCQA's.

Words follow Zipf's law. One training question in a hundred is a holdout one with a word put in front.
Then the same for questions from six templates, at two sizes, to show how the time grows.
"""

import random
import time
from collections import Counter
from itertools import accumulate

from data import splits
from data.overlap import leaked_splits
from data.types import Example

SIZES = {"holdout": 4_183, "dev": 18_282, "train": 164_540}
WORDS = ["w" + str(rank).translate(str.maketrans("0123456789", "abcdefghij")) for rank in range(1, 50_001)]
TEMPLATES = (
    "A baker has {} loaves on the shelf and bakes {} more before noon. How many loaves are there now?",
    "A ship sails {} miles a day for {} days without a stop. How long is its voyage?",
    "Ines had {} stamps in her album and then gave {} stamps to a friend. What remains of her collection?",
    "A hall is {} feet long and {} feet wide. Find the area of its floor in square feet.",
    "Each shelf in the library holds {} books, and there are {} shelves. Count the books in the library.",
    "The pond held {} fish in spring until a heron caught {} of them. Give the number that survived.",
)


def templated(size: int) -> None:
    rng = random.Random(0)
    texts = (TEMPLATES[n % 6].format(rng.randrange(2, 9999), rng.randrange(2, 9999)) for n in range(size))
    examples = splits.assign([Example("", text) for text in texts], Counter(), splits.HOLDOUT_SHARE)
    start = time.process_time()
    (leaks,) = leaked_splits([examples])
    seconds = time.process_time() - start
    print(f"{size:,} templated questions in {seconds:.1f} s of CPU time, {sum(map(bool, leaks)):,} left out")


def varied() -> None:
    rng, weights = random.Random(0), list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))

    def text(words: int) -> str:
        return " ".join(rng.choices(WORDS, cum_weights=weights, k=words))

    examples: list[Example] = []
    planted = []
    for split, size in SIZES.items():
        for number in range(size):
            question, options = text(4 + int(rng.expovariate(1 / 10))), tuple(text(3) for _ in range(4))
            if split == "train" and number % 100 == 0:
                planted.append(len(examples))
                question, options = f"so {examples[number // 100].question}", examples[number // 100].answers
            examples.append(Example("", question, options, meta={"labels": "ABCD"}, split=split))

    start = time.process_time()
    (leaks,) = leaked_splits([examples])
    seconds = time.process_time() - start
    found = sum(leaks[place] == "holdout" for place in planted)
    print(f"{len(examples):,} questions in {seconds:.1f} s of CPU time")
    print(f"{found:,} of {len(planted):,} planted ones found, and {sum(map(bool, leaks)) - found:,} others")


if __name__ == "__main__":
    varied()
    templated(20_000)
    templated(200_000)
