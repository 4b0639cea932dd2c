"""The built-in Q-learning algorithms. Each is a choice of mixer."""

from covey.algorithms.value.mixers import MonotonicMixer, NoMixer, SumMixer
from covey.algorithms.value.q_learning import QLearning
from covey.algorithms.value.settings import MixingSettings, QMIXSettings


class IQL(QLearning):
    mixer = NoMixer


class VDN(QLearning):
    Settings = MixingSettings
    mixer = SumMixer

    @property
    def reads_state(self) -> bool:  # type: ignore[override]
        return self.mixer is not SumMixer


class QMIX(QLearning):
    Settings = QMIXSettings
    reads_state = True
    mixer = MonotonicMixer
