from tests.database.rig import rig
from tests.database.stepper import stepper

__all__ = ["rig", "stepper"]
