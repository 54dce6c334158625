"""Wrappers in which somebody takes over. Each reports that as info["intervene_action"].

The scripts stand in for a person. They read the true state, through the environment's `advice`.
"""

import gymnasium
import numpy as np


def with_operator(env, name):
    operators = {"teacher": Teacher, "clumsy": Clumsy, "helper": Helper, "keyboard": Keyboard}
    if name not in ("none", *operators):
        raise ValueError(f"There is no operator {name!r}. Choose none, {', '.join(operators)}.")
    return operators.get(name, lambda env: env)(env)


class Operator(gymnasium.Wrapper):
    def step(self, action):
        own = self.own_action()
        *result, info = self.env.step(action if own is None else own)
        return *result, info if own is None else info | {"intervene_action": own}

    def own_action(self):
        """None to leave this step to the agent."""
        raise NotImplementedError


class Teacher(Operator):
    """It always acts, with an unsteady hand."""

    def own_action(self, *aim):
        action, _ = self.get_wrapper_attr("advice")(*aim)
        noisy = action + self.np_random.normal(0, 0.1, action.shape)
        return np.float32(np.clip(noisy, self.action_space.low, self.action_space.high))


class Clumsy(Teacher):
    """It aims 1.5 to 8 cm beside the goal. A classifier of success needs such near misses."""

    def reset(self, **options):
        first = super().reset(**options)
        angle, distance = self.np_random.uniform([0, 0.015], [2 * np.pi, 0.08])
        self.miss = distance * np.cos(angle), distance * np.sin(angle)
        return first

    def own_action(self):
        return super().own_action(self.miss)


class Helper(Teacher):
    """It takes over for 5 to 15 steps, 3 steps after the agent has got no nearer for 10.

    It acts in at most 30% of all steps, and goes home after 22.5 minutes at 10 Hz.
    """

    PATIENCE, DELAY, MOST_SHARE, LAST_STEP = 10, 3, 0.3, 13_500
    steps = helped = 0

    def reset(self, **options):
        self.nearest, self.stuck_for, self.left = np.inf, 0, 0
        return super().reset(**options)

    def own_action(self):
        _, distance = self.get_wrapper_attr("advice")()
        self.stuck_for = 0 if distance < self.nearest else self.stuck_for + 1
        self.nearest, self.steps = min(self.nearest, distance), self.steps + 1
        if not self.left and self.stuck_for >= self.PATIENCE + self.DELAY:
            length = self.np_random.integers(5, 16)
            self.left = length * (self.helped + length <= self.MOST_SHARE * self.steps)
        if not self.left or self.steps > self.LAST_STEP:
            return None
        self.left, self.helped, self.nearest = self.left - 1, self.helped + 1, np.inf
        return super().own_action()


class Keyboard(Operator):
    """A window shows the robot. While you hold one of KEYS in it, or the space bar, you act.

    Enter ends the episode as a success, and Backspace as a failure. It needs pygame-ce.
    """

    KEYS = "up down", "left right", "s w", "a d", "q e", "z x"  # Each lowers or raises one number.

    def __init__(self, env):
        import pygame

        super().__init__(env)
        pygame.display.init()
        self.pygame, self.window, self.held = pygame, pygame.display.set_mode((512, 512)), set()

    def reset(self, **options):
        first = super().reset(**options)
        self.pygame.event.clear()  # An Enter from the reset is no success.
        self.held.clear()
        return first

    def step(self, action):
        pygame, pressed = self.pygame, set()
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                pressed.add(name := pygame.key.name(event.key))
                self.held.add(name)
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
        observation, reward, terminated, truncated, info = super().step(action)
        picture = pygame.surfarray.make_surface(self.render().swapaxes(0, 1))
        self.window.blit(pygame.transform.scale(picture, self.window.get_size()), (0, 0))
        pygame.display.flip()
        if "return" in pressed:
            reward, terminated = 1.0, True
        return observation, reward, terminated, truncated or "backspace" in pressed, info

    def own_action(self):
        low, high = self.action_space.low, self.action_space.high
        pairs = [pair.split() for pair in self.KEYS[: len(low)]]
        if not self.held & {"space", *np.ravel(pairs)}:
            return None
        signs = np.array([(up in self.held) - (down in self.held) for down, up in pairs])
        return np.float32((low + high + signs * (high - low)) / 2)

    def close(self):
        super().close()
        self.pygame.display.quit()
