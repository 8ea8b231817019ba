"""Why a download from the Hugging Face Hub failed. The libraries wrap every cause in much the same error."""

import errno
import os
import traceback
from collections.abc import Iterator
from itertools import dropwhile


def why_failed(error: BaseException) -> str:
    """The cause and the way out; "" unless a download is behind the error, and its cause is known."""
    raised = list(dropwhile(lambda link: not _in_download(link), _chain(error)))
    if not raised:
        return ""
    from huggingface_hub import constants, errors

    def was(*kinds: type[Exception]) -> bool:
        return any(isinstance(link, kinds) for link in raised)

    # The downloader for large files is written in Rust, and its errors carry the words but no number.
    if any(os.strerror(code) in str(link) for link in raised for code in (errno.ENOSPC, errno.EDQUOT)):
        return f"The disk is full: make room in {constants.HF_HUB_CACHE}, or set HF_HOME to another disk."
    if was(errors.GatedRepoError):  # It is a kind of RepositoryNotFoundError.
        return "The repository is gated: accept its terms on the Hub, and set HF_TOKEN."
    if was(errors.RepositoryNotFoundError, errors.HFValidationError):
        return "The name is wrong, or the repository is private and needs HF_TOKEN."
    if was(errors.OfflineModeIsEnabled):
        return "There is no network, because HF_HUB_OFFLINE is set: unset it, or download the files first."
    # By name, because the HTTP library whose class it is differs between the Hub's releases.
    if any(kind.__name__ == "TransportError" for link in raised for kind in type(link).__mro__):
        return "There is no network connection to the Hub: check it, any proxy, and HF_ENDPOINT."
    return ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _in_download(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__package__") == "huggingface_hub" for frame, _ in frames)
