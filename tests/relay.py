"""Sites of several workstations, each joined through a relay that a test can cut."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sites import Station, eventually

sys.path.append(str(Path(__file__).parents[1] / "examples" / "demo"))
from cable import Cable


class Network:
    """Use it in `with`. `network["lon1"]` is that station; the master's is `main`."""

    def __init__(self, folder, env=None):
        self.folder, self.env = folder, env
        self.main = Station(folder, "main", env)
        self.stations = {"main": self.main}
        self.cables = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mend()
        together(Station.__exit__, self.stations.values())
        for cable in self.cables.values():
            cable.close()

    def __getitem__(self, name):
        if name not in self.stations:
            self.stations[name] = Station(self.folder, name, self.env)
        return self.stations[name]

    def ticket(self, name):
        if name not in self.cables:
            self.cables[name] = Cable()
        path = self.folder / f"{name}.ticket"
        path.write_text(self.cables[name].reroute(self.main.cli("enroll", name).stdout))
        return path

    def join(self, *names):
        together(lambda name: self[name].up(None, "--join", self.ticket(name)), names)
        self.await_links("up", *names)

    def mend(self):
        for cable in self.cables.values():
            cable.delay = 0
            cable.mend()

    def view(self, name):
        """The master's view of a workstation."""
        return next((it for it in self.main.status.workstations if it.name == name), None)

    def await_links(self, link, *names):
        eventually(lambda: all(self.view(name).link == link for name in names))

    def await_marks(self, *runs):
        eventually(lambda: all(map(self.main.marks().get, runs)))


def together(function, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, list(items)))
