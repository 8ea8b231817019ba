"""Small word problems made from templates, so that `--reward verifiable --debug` downloads no data."""

from collections import Counter
from itertools import product

from data import splits
from data.sources import Dataset
from data.types import Example, fingerprint

NAME = "arithmetic"

_STORIES = (
    ("Mia has {total} shells and gives away {b}. How many shells does she have left?", "a"),
    ("Omar has {a} stamps and buys {b} more. How many stamps does he have now?", "total"),
    ("There are {a} ducks and {b} geese on a pond. How many birds are on the pond?", "total"),
)
# A small model gives no answer that can be found without one example.
_EXAMPLE = (
    {"role": "user", "content": "Ben has 10 pens and finds 11 more. How many pens does he have now?"},
    {"role": "assistant", "content": "10 + 11 = 21\nAnswer: 21"},
)


def dataset() -> Dataset:
    examples = []
    for (story, asked), a, b in product(_STORIES, range(2, 10), range(2, 10)):
        numbers = {"a": a, "b": b, "total": a + b}
        question, key = story.format(**numbers), str(numbers[asked])
        meta = {"key": key, "messages": [*_EXAMPLE, {"role": "user", "content": question}]}
        examples.append(
            Example(fingerprint(question)[:16], question, (key,), (1.0,), meta=meta, dataset=NAME)
        )
    notes: Counter[str] = Counter()
    return Dataset(NAME, splits.assign(examples, notes, splits.HOLDOUT_SHARE), notes)
