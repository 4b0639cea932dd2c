"""Particles on a plane: the cooperative tasks of `mpe2`, compiled."""

from covey.config.tasks.mpe import ParticleOptions, ReferenceOptions, SpreadOptions
from covey.envs.base import Env
from covey.envs.mpe.speech import Reference, SpeakerListener
from covey.envs.mpe.spread import Spread


def make(options: ParticleOptions) -> Env:
    if isinstance(options, SpreadOptions):
        return Spread(options)
    if isinstance(options, ReferenceOptions):
        return Reference(options)
    return SpeakerListener(options)
