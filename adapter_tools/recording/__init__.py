"""Record real traffic to a file, and replay it. Pass either one to an adapter as `transport=`."""

from .recorder import Recorder
from .replay import Replay, ReplayMiss
from .switch import recorded, recorded_test

__all__ = ["Recorder", "Replay", "ReplayMiss", "recorded", "recorded_test"]
