"""Write a run's result, or a checkpoint, as one model folder that needs no peft."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grpo.run import folder, origin
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import RunError


@dataclass(frozen=True)
class ExportConfig:
    """Export"""

    output: str = ""
    """The folder to create."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """float32 is exact; bfloat16 is half the size, and better for a server that computes in it."""


def main(arguments: list[str]) -> None:
    usage = "%(prog)s export RUN|CHECKPOINT --output DIR [--dtype bfloat16]"
    named = bool(arguments) and not arguments[0].startswith("-")
    flags = cli.read_flags([ExportConfig], arguments[named:], usage=usage, about=__doc__)
    config = cli.build(ExportConfig, flags)
    if not (named and config.output):
        raise RunError("export needs a run and a new folder: train.py export RUN --output DIR.")
    source, output = (Path(path).expanduser().resolve() for path in (arguments[0], config.output))
    if not source.is_dir():
        raise RunError(f"{source} is not a folder. Name a run, or one of its checkpoints.")
    source = folder.model_in(source)
    if output.is_file() or (output.is_dir() and any(output.iterdir())):
        raise RunError(f"--output {output} exists and is not an empty folder. Choose a new one.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
            _write(source, Path(scratch, "model"), config.dtype)
            Path(scratch, "model").rename(output)  # Fails, should the folder have been filled meanwhile.
    except OSError as error:
        raise RunError(f"cannot write {output}: {error.strerror or error}. Change --output.") from error
    say(f"The model of {source} is in {output}, in {config.dtype}.")


def _write(source: Path, target: Path, dtype: str) -> None:
    import torch
    from safetensors import SafetensorError
    from transformers import AutoTokenizer, GenerationConfig
    from transformers.utils import logging

    from grpo.model.loading import load_model, stop_at
    from grpo.model.tokens import unloadable
    from grpo.model.weights import save_model

    logging.disable_progress_bar()
    run = next(filter(folder.is_run, source.parents[:2]), None)
    start = None
    if run:  # base/ is looked for here, because the adapter names it by a path from before any move.
        description = folder.describe(run)
        start = origin.kept(run, description).get("model", description["settings"]["model"])
        if (source / "adapter_config.json").exists():
            origin.check_start(run, description)
    model = load_model(str(source), getattr(torch, dtype), start)
    if not (source / "tokenizer_config.json").exists():  # transformers might make up an empty one.
        raise RunError(f"{source} has no tokenizer. Copy the starting model's tokenizer files into it.")
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise unloadable(str(source), error) from error
    if (source / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(source)
    stop_at(model, {tokenizer.eos_token_id} - {None})
    try:
        save_model(model, target)
    except SafetensorError as error:
        raise OSError(error) from error
    tokenizer.save_pretrained(target)
