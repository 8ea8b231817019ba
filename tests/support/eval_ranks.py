"""Several command lines in one torchrun launch. Each rank notes how many prompts it sampled for each."""

import json
import os
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import data.__main__
import eval
from grpo.rollout.local import LocalSampler
from grpo.runtime.world import joined
from judge.author import TextCache
from judge.types import JudgeError


def main(*lines):
    generate, rank, shares = LocalSampler.generate, os.environ["RANK"], []

    def counted(sampler, requests):
        shares[-1].append(len(requests))
        return generate(sampler, requests)

    with joined(), patch.object(LocalSampler, "generate", counted):
        for line in lines:
            # A rank sees the first one's cache only if --cache-dir names it, as on nodes of their own.
            own = patch.dict(os.environ, XDG_CACHE_HOME=f"node-{rank}")
            if "full-disk" in line and rank == "1":
                patch.object(TextCache, "put", side_effect=JudgeError("the disk is full.")).start()
            sys.argv = shlex.split(line)
            shares.append([])
            with own:
                {"eval.py": eval, "data": data.__main__}[sys.argv[0]].main()
            Path(f"shares-{rank}.json").write_text(json.dumps(shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
