"""The oldest versions that work. Each check says what it found and what is needed."""

import re

Version = tuple[int, int]


def _parse(text: str) -> Version:
    """Reads major and minor, so that a nightly or a vendor's build counts as its release."""
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


def _show(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def require_torch(minimum: tuple[int, int], what: str) -> None:
    """Raises RuntimeError if PyTorch is older than `minimum`. `what` names the feature."""
    import torch

    if _parse(torch.__version__) < minimum:
        raise RuntimeError(
            f"{what} needs PyTorch {_show(minimum)} or later, and found {torch.__version__}"
        )
