"""DQN on CartPole: two actor processes append to a replay buffer on disk while this one learns.

    python examples/dqn.py [FOLDER]

It needs torch and gymnasium. Given a folder, a second run goes on with the experience in it.
"""

from __future__ import annotations

import argparse
import copy
import multiprocessing
import random
import tempfile
import time
from multiprocessing.synchronize import Event

import gymnasium
import torch

import arraystash as st

COLUMNS = {
    "obs": ("float32", (4,)),
    "action": ("int64", ()),
    "reward": ("float32", ()),
    "is_terminal": ("bool", ()),
}
DISCOUNT = 0.98
STEPS_AHEAD = 3


def greedy(network: torch.nn.Module, obs: object) -> int:
    with torch.no_grad():
        return int(network(torch.as_tensor(obs)).argmax())


def act(path: str, network: torch.nn.Module, seed: int, stop: Event) -> None:
    """A row is a state and what was done in it. One more row holds an episode's last state."""
    torch.set_num_threads(1)
    random.seed(seed)
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=seed)
    with st.ReplayBuffer(path).writer() as writer:
        while not stop.is_set():
            obs, _ = env.reset()
            ended = cut_off = False
            while not (ended or cut_off):
                action = random.randrange(2) if random.random() < 0.15 else greedy(network, obs)
                after, reward, ended, cut_off, _ = env.step(action)
                writer.append(
                    {"obs": obs, "action": action, "reward": reward, "is_terminal": False}
                )
                obs = after
            # A terminal state is repeated, so that the steps just before it start windows too.
            for _ in range(STEPS_AHEAD if ended else 1):
                writer.append({"obs": obs, "action": 0, "reward": 0, "is_terminal": ended})
            writer.end_episode()
            time.sleep(0.005)  # leaves the learner its share of a small machine


def score(network: torch.nn.Module, episodes: int = 5) -> float:
    env = gymnasium.make("CartPole-v1")
    total = 0.0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        ended = cut_off = False
        while not (ended or cut_off):
            obs, reward, ended, cut_off, _ = env.step(greedy(network, obs))
            total += float(reward)
    return total / episodes


def learn(buffer: st.ReplayBuffer, network: torch.nn.Module, updates: int, goal: float) -> None:
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3)
    discounts = DISCOUNT ** torch.arange(STEPS_AHEAD + 1)
    for update in range(1, updates + 1):
        batch = buffer.sample(128, window=STEPS_AHEAD + 1, prioritized=True)
        with torch.no_grad():
            last = batch["obs"][:, -1]
            ahead = target(last).gather(1, network(last).argmax(1, keepdim=True))[:, 0]
            wanted = batch["reward"][:, :-1] @ discounts[:-1]
            wanted += discounts[-1] * ahead * ~batch["is_terminal"][:, -1]
        errors = network(batch["obs"][:, 0]).gather(1, batch["action"][:, :1])[:, 0] - wanted
        optimizer.zero_grad()
        (batch.weights * errors.square()).mean().backward()
        optimizer.step()
        buffer.update_priorities(batch.ids, errors.abs() + 0.01)
        if update % 50 == 0:
            target.load_state_dict(network.state_dict())
        if update % 100 == 0:
            reached = score(network)
            print(f"update {update}: {len(buffer)} rows, return {reached:.0f}", flush=True)
            if reached >= goal:
                return


def train(path: str, updates: int, goal: float) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    buffer = st.ReplayBuffer.create(
        path, COLUMNS, capacity=50_000, exist_ok=True, framework="torch"
    )
    layers = torch.nn.Linear(4, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(64, 2)).share_memory()
    context = multiprocessing.get_context("fork")
    stop = context.Event()
    actors = [context.Process(target=act, args=(path, network, seed, stop)) for seed in range(2)]
    for actor in actors:
        actor.start()
    try:
        while len(buffer) < 1000:
            if not any(actor.is_alive() for actor in actors):
                raise SystemExit("the actors have failed")
            time.sleep(0.05)
        learn(buffer, network, updates, goal)
    finally:
        stop.set()
        for actor in actors:
            actor.join()


def main() -> None:
    parser = argparse.ArgumentParser(description="DQN on CartPole, with two actor processes")
    parser.add_argument(
        "folder", nargs="?", help="of the replay buffer; by default a temporary one"
    )
    parser.add_argument("--updates", type=int, default=10_000, help="at most")
    parser.add_argument("--goal", type=float, default=475, help="the mean return to stop at")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train(arguments.folder or scratch, arguments.updates, arguments.goal)


if __name__ == "__main__":
    main()
