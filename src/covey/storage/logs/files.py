"""Read and write logs. Only these calls import pyarrow, which the `logs` extra brings."""

from os import PathLike

from covey.core.spec import TeamSpec
from covey.storage.logs.log import Log, log_path


def read_log(path: str | PathLike[str], team: TeamSpec) -> Log:
    """The episodes in the order of their ids, with observations as `team` reads them.

    A wrong column, shape or action raises a `RunError` that names its row.
    """
    file = log_path(path)
    from covey.storage.logs.reading import read_table

    return read_table(file, team)


def write_log(path: str | PathLike[str], log: Log, team: TeamSpec) -> None:
    """`team` is how the log's observations were read. It must scale no image down."""
    file = log_path(path)
    from covey.storage.logs.writing import write_table

    write_table(file, log, team)
