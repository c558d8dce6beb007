"""The Processor: fires jobs and runs their work.

One control thread keeps the heartbeat and fires jobs (`control`, `firing`, `timeline`). Workers
take turns at the lines of waiting runs (`workers`) and run batches in a lane (`lanes`). One more
thread enforces the batches' deadlines (`deadlines`). Every change of state is a SQL function.
"""

from relay_pg.processor.lanes.base import Finished
from relay_pg.processor.processor import Processor

__all__ = ["Finished", "Processor"]
