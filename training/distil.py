"""Distillation from proxy experience into a network of any width: FedRDR's equation 17."""

import torch
from torch import Tensor

from onboard.links.experts import Floats
from onboard.steering.experience import Memory, summarise
from training import ddqn
from training.optimisers import Adam

LEARNING_RATE = 0.01  # ten times the DDQN's: each step sees the whole memory, and its labels stand still
WARM_STEPS = 10  # for a learner, which goes on to learn for itself
FINAL_STEPS = 300  # for a network that will learn no more


def memory_of(agent: ddqn.Agent) -> Memory:
    return summarise(agent.seen, agent.scores(agent.seen))


def _cross_entropy(weights: Tensor, states: Floats, policy: Floats) -> Tensor:
    scores = ddqn.forward(weights, torch.from_numpy(states))
    return torch.nn.functional.binary_cross_entropy_with_logits(scores, torch.from_numpy(policy))


def divergence(weights: Floats, memory: Memory) -> float:
    """The mean KL divergence of the network's policy from the memory's."""
    policy = torch.from_numpy(memory.policy)
    entropy = torch.nn.functional.binary_cross_entropy(policy, policy)
    return float(_cross_entropy(torch.from_numpy(weights), memory.states, memory.policy) - entropy)


def distil(weights: Floats, memory: Memory, steps: int) -> Floats:
    student, states = torch.tensor(weights, requires_grad=True), memory.states
    optimiser = Adam([student], LEARNING_RATE, fused=True)
    for _ in range(steps):
        optimiser.descend(_cross_entropy(student, states, memory.policy))
    return student.detach().numpy()
