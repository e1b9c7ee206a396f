"""The simulated world of `mpcfed audit`, with what the tests ask of a whole run."""

from mpcfed.tools.evidence import checked_world, program_world, world
from mpcfed.tools.evidence.world import parameters_for

__all__ = ["CheckedWorld", "ProgramWorld", "World", "parameters_for"]


class World(world.World):
    def started(self):
        return sum(site.started for site in self.sites) == self.parameters.sites

    def finished_everywhere(self):
        done = self.run()
        assert done, {p: (getattr(m, "state", None), m.waiting()) for p, m in self.machines.items()}
        assert all(site.state.step == self.steps for site in self.sites)
        return True


class CheckedWorld(World, checked_world.CheckedWorld):
    pass


class ProgramWorld(World, program_world.ProgramWorld):
    pass
