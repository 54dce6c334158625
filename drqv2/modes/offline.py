"""A dataset's run takes no steps, so it counts each update as one."""

from drqv2.training.source import Episode, Source


class Offline(Source):
    @property
    def schedule_step(self) -> None:
        return None

    def updates_by(self, step: int) -> int:
        return step

    def updates_due(self, done: int) -> int:
        """One at a time where a whole group would pass a point at which something is due."""
        c, group = self.config, self._learner.group
        intervals = (c.eval_every, c.log_every, c.checkpoint_every, c.keep_every, c.updates)
        room = min(every - self.step % every for every in intervals if every)
        return self.step + (group if room >= group else 1) - done

    def finish(self) -> list[Episode]:
        self.step = self._learner.updates
        return []
