"""From checked options to the environment."""

from covey.envs.base import Env
from covey.envs.builtin.mpe.options import ParticleOptions, ReferenceOptions, SpreadOptions
from covey.envs.builtin.mpe.speech import Reference, SpeakerListener
from covey.envs.builtin.mpe.spread import Spread


def make(options: ParticleOptions) -> Env:
    if isinstance(options, SpreadOptions):
        return Spread(options)
    if isinstance(options, ReferenceOptions):
        return Reference(options)
    return SpeakerListener(options)
