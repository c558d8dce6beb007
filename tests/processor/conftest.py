from tests.database.rig import rig

__all__ = ["rig"]
