"""Settings from flags, the environment and YAML, and errors as one line. No torch here.

A settings class is a flat dataclass with a line of help under each field. Every source gives a
plain dict of the keys that it sets, so that precedence is the order in which they are merged.
tyro splits the command line and draws the help. `convert` types the values of all sources alike.
"""

import difflib
import io
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import Field, fields, make_dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_origin

from grpo.runtime import flag_help, hub, kinds, yaml_file
from grpo.types import RunError, flag

T = TypeVar("T")
Settings = dict[str, Any]

_FROM_TRL = {
    "beta": "kl_penalty",
    "epsilon": "clip_ratio",
    "epsilon_high": "clip_ratio_high",
    "gradient_accumulation_steps": "prompts_per_step",
    "gradient_checkpointing": "activation_checkpointing",
    "learning_rate": "lr",
    "loss_type": "aggregation",
    "max_completion_length": "max_new_tokens",
    "max_steps": "steps",
    "num_iterations": "updates_per_batch",
    "num_train_epochs": "epochs",
    "output_dir": "out",
    "per_device_train_batch_size": "prompts_per_step",
    "target_modules": "lora_layers",
    "use_vllm": "rollout",
}


def read_flags(
    classes: Sequence[type],
    arguments: Sequence[str],
    *,
    usage: str,
    about: str,
    main: Collection[str] = (),
    overrides: Mapping[str, Settings] = {},
    from_run: Collection[str] = (),
) -> Settings:
    """The settings that the command line gives. Dashes and underscores are alike.

    The rest is for --help. main: the settings that a bare --help shows, if not all. overrides: by name, the
    other defaults that may apply, such as each recipe's. from_run: the settings that come from a stored run.
    """
    import tyro  # Only here, because `grpo.train` reads no flags.

    for word, topic in pairwise([*arguments, ""]):
        if word in ("-h", "--help"):
            flag_help.show(classes, topic, usage, about, main, overrides, from_run)
    specs = _specs(classes)
    switches = [name for name, spec in specs.items() if bool in kinds.options(spec.type)]
    negated = {flag(f"no_{name}"): f"{flag(name)}=off" for name in switches}
    each_use = Annotated[tuple[list[str], ...], tyro.conf.UseAppendAction]  # The words that follow the flag.
    given: Any
    given, unknown = tyro.cli(
        make_dataclass("Flags", [(name, each_use, ()) for name in specs]),
        args=[negated.get(word.replace("_", "-"), word) for word in arguments],
        return_unknown_args=True,
        add_help=False,
    )
    if unknown:
        word = unknown[0].split("=")[0]
        raise RunError(f"unknown argument {word}.{_nearest(word, [*map(flag, specs), *negated])}")
    values = {name: _value(specs[name], uses) for name, uses in vars(given).items() if uses}
    return convert(classes, values, flag)


def read_yaml(classes: Sequence[type], path: Path) -> Settings:
    """The settings in a YAML file, which may also be a run's config.yaml."""
    content = yaml_file.load(path) or {}
    if not isinstance(content, dict):
        raise RunError(f"{path} must hold lines of `setting: value`.")
    if "format" in content and isinstance(content.get("settings"), dict):
        content = content["settings"] | ({"method": "sft"} if content.get("method") == "sft" else {})
    return convert(classes, content, lambda name: f"{path}: {name}")


def convert(classes: Sequence[type], values: Mapping[str, Any], place: Callable[[str], str]) -> Settings:
    """Give each value its setting's type. `place` says where a key came from, for messages."""
    specs, settings = _specs(classes), {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name not in specs:
            raise RunError(f"{place(key)} is not a setting.{_nearest(name, specs)}")
        settings[name] = kinds.typed(value, specs[name].type, place(key))
    return settings


def build(cls: type[T], settings: Mapping[str, Any]) -> T:
    """An instance of `cls`, from the settings that are its fields."""
    return cls(**{name: settings[name] for name in _specs([cls]) if name in settings})


def exit_on(errors: tuple[type[Exception], ...], main: Callable[[], object]) -> None:
    """Run `main`, and turn an error that the user can fix into one line and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A text that the locale cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except Exception as error:
        download = hub.why_failed(error)
        if not (download or isinstance(error, errors)):
            raise
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(15)  # If the first rank has the same error, torchrun ends us before we repeat it.
        print(f"error: {error} {download}".rstrip(), file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise SystemExit(130) from None


def _value(spec: Field[Any], uses: Sequence[list[str]]) -> Any:
    """A list flag collects all its uses. For any other flag, the last use wins."""
    if not all(uses) and bool not in kinds.options(spec.type):
        raise RunError(f"{flag(spec.name)} needs a value: {kinds.in_words(spec.type)}.")
    if get_origin(spec.type) is tuple:
        return list(chain(*uses))
    if extra := next((words for words in uses if len(words) > 1), None):
        raise RunError(f"{flag(spec.name)} takes one value, so {extra[1]!r} is one too many.")
    return uses[-1][0] if uses[-1] else True


def _specs(classes: Sequence[type]) -> dict[str, Field[Any]]:
    return {spec.name: spec for cls in classes for spec in fields(cls)}


def _nearest(word: str, known: Collection[str]) -> str:
    ours = _FROM_TRL.get(word.lstrip("-").replace("-", "_"), "")
    if found := next((name for name in (ours, flag(ours)) if name in known), None):
        return f" That is TRL's name. Here it is {found}: see docs/from-trl.md."
    near = difflib.get_close_matches(word, known, n=1, cutoff=0.65)
    return f" Did you mean {near[0]}?" if near else " See --help all."
