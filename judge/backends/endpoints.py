"""Where `openai:` and `azure:` models are, and their keys, from the environment."""

import os
import re
from typing import Any

import openai

from judge.types import JudgeError


def connect(kind: str, timeout: float, *, dry: bool) -> tuple[openai.OpenAI, str]:
    """The SDK's client, and the variable that holds its key. A dry one needs none, and is never called."""
    options = {"max_retries": 0, "timeout": timeout}
    return _azure(options, dry) if kind == "azure" else _openai(options, dry)


def address_of(client: openai.OpenAI) -> str:
    """Without any password or query."""
    return re.sub(r"//[^/]*@|\?.*", lambda m: "//" * m[0].endswith("@"), str(client.base_url))


def _openai(options: dict[str, Any], dry: bool) -> tuple[openai.OpenAI, str]:
    key, address = _variable("OPENAI_API_KEY"), _variable("OPENAI_BASE_URL")
    if not (key or address or dry):
        raise JudgeError("openai: needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
    address = address or "https://api.openai.com/v1"
    return openai.OpenAI(api_key=key or "none", base_url=address, **options), "OPENAI_API_KEY"


def _azure(options: dict[str, Any], dry: bool) -> tuple[openai.OpenAI, str]:
    """Azure's v1 API, or its dated one where an API version is set."""
    key_name = "AZURE_OPENAI_API_KEY" if _variable("AZURE_OPENAI_API_KEY") else "AZURE_OPENAI_AD_TOKEN"
    key, endpoint = _variable(key_name), _variable("AZURE_OPENAI_ENDPOINT")
    if dry:
        key, endpoint = key or "none", endpoint or "https://unset.invalid"
    if not (key and endpoint):
        raise JudgeError(
            "azure: needs AZURE_OPENAI_ENDPOINT, and AZURE_OPENAI_API_KEY or AZURE_OPENAI_AD_TOKEN."
        )
    endpoint = re.sub(r"/openai(/.*)?$", "", endpoint.rstrip("/"))
    version = _variable("AZURE_OPENAI_API_VERSION") or _variable("OPENAI_API_VERSION")
    if version in ("", "v1"):
        return openai.OpenAI(api_key=key, base_url=f"{endpoint}/openai/v1/", **options), key_name
    options = options | {"api_key" if key_name.endswith("KEY") else "azure_ad_token": key}
    return openai.AzureOpenAI(azure_endpoint=endpoint, api_version=version, **options), key_name


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if name.endswith(("URL", "ENDPOINT")) and value and not re.match(r"https?://[^/\s]", value):
        raise JudgeError(f"{name} must begin with https:// or http://.")
    if name.endswith(("KEY", "TOKEN")) and not (value.isascii() and value.isprintable()):
        raise JudgeError(f"{name} holds a character that no key has. Copy it again.")
    return value
