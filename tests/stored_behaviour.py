"""What a stored policy does, on inputs that depend on no library's random numbers."""

import numpy as np

import covey
from covey.core.observations import decode_observation
from covey.core.spaces import Box


def _observation(spec, index, vector, shades):
    """`shades` run from 0 to 1, and so from 0 to 255 in a uint8 image."""
    image = None if shades is None else shades.copy()
    for owner, space, channels in spec.image_channels():
        if owner == index and space.dtype == "uint8":
            image[..., channels] = np.rint(255 * shades[..., channels])
    return decode_observation(spec, index, vector, image)


def behaviour(source):
    """Each agent's probabilities, or its Box actions, over four steps of one episode."""
    team = covey.load_policy(source, greedy=True)
    spec, policy_spec, numbers = team.spec, team.policy.spec, []
    agents = [team.agent(name) for name in spec.names]
    for agent in agents:
        agent.reset(0)
    for step in range(4):
        vector = np.sin(np.arange(spec.vector_size) + step)
        image = spec.image_shape and np.cos(np.indices(spec.image_shape).sum(0) + step) ** 2
        seen = [_observation(spec, i, vector, image) for i in range(spec.n_agents)]
        said = (
            [a.send(s) for a, s in zip(agents, seen, strict=True)]
            if policy_spec.message_bits
            else None
        )
        for agent, own in zip(agents, seen, strict=True):
            if not isinstance(agent.action_space, Box):
                # A greedy agent reports only its choice; its twin shows the numbers behind it.
                twin = agent.seated(agent.name)
                twin.greedy, twin._memory = False, agent._memory
                numbers += twin.action_probabilities(own, None, said, step % 2).ravel().tolist()
            numbers += np.ravel(agent.act(own, None, said)).tolist()
    return np.round(numbers, 6).tolist()
