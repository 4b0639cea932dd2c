"""The version that every stored file carries."""

from covey.core.errors import RunError

FORMAT_VERSION = 2


class NewerFormatError(RunError):
    """A later release wrote the file."""


def check_version(version: object, what: object) -> None:
    if not str(version).isdecimal() or int(str(version)) < 1:
        raise RunError(f"{what} is not a Covey file: it has no valid format version")
    if int(str(version)) > FORMAT_VERSION:
        raise NewerFormatError(
            f"{what} has format version {version}, but this Covey reads up to {FORMAT_VERSION}; "
            "upgrade Covey"
        )
