"""Evaluate a trained rubric writer beside its baselines. The judge is the run's unless flags change it."""

import sys
from collections.abc import Sequence

from data.types import DataError
from evals.config import EvalConfig
from evals.run import evaluate
from grpo import cli
from grpo.types import RunError
from judge.types import JudgeConfig, JudgeError


def run(arguments: Sequence[str]) -> None:
    usage = "%(prog)s --split holdout [options]"
    flags = cli.read_flags((EvalConfig, JudgeConfig), arguments, usage=usage, about=__doc__)
    evaluate(cli.build(EvalConfig, flags), flags)


def main() -> None:
    cli.exit_on((RunError, DataError, JudgeError), lambda: run(sys.argv[1:]))


if __name__ == "__main__":
    main()
