"""The robot warehouse, by the rules of `rware` 2.0.0."""

from covey.config.tasks.rware import WarehouseOptions
from covey.envs.rware.warehouse import Warehouse


def make(options: WarehouseOptions) -> Warehouse:
    return Warehouse(options)
