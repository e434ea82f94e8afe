"""Checking and installing packages and models. Plain Python."""

from collections.abc import Callable

from tumsam.models.catalogue import install_notice
from tumsam.models.entry import Entry
from tumsam.panels.packages import Packages
from tumsam.panels.work import Work
from tumsam.runtime.activity import Steps
from tumsam.runtime.requirements import Purpose
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.setup.models import published_entry

_DECLINED = "Nothing was installed. To use a Python that already has the packages, choose it under Advanced."
_CHECK = (
    "It becomes the default once it has passed a check.\n\nCheck it now, on a public sample scan (a 2 MB download)?"
)


class SetupPresenter:
    """The state and decisions of the Advanced tab. `ask` puts a question to the user."""

    def __init__(self, logic: TumSamSlicerLogic, work: Work, ask: Callable[[str], bool]) -> None:
        self.torch_build: str | None = None
        self.diagnosis = ""
        self.models_installed = 0
        self._logic, self._work, self._ask, self._packages = logic, work, ask, Packages(ask)

    def with_packages(self, steps: Steps[str], purpose: Purpose = "contouring") -> Steps[str]:
        """Run the steps once the packages for their purpose are there, which the user may have to agree to."""
        if not (yield from self._packages.ensuring(self._logic.python(), purpose, self.torch_build)):
            return _DECLINED
        return (yield from steps)

    def check(self) -> None:
        self._work.begin(self._checking())

    def install(self) -> None:
        self._work.begin(self._installing())

    def install_model(self, name: str, file: str | None = None) -> None:
        """Download a published model, or take it from a file that the user fetched."""
        entry = published_entry(name)
        if not (file or entry.url):
            self._work.say(f"Download {entry.published_file} yourself from {entry.page}, then press From file.")
        elif self._ask(f"{install_notice(entry)}\n\nAccept these terms and install it?"):
            self._work.begin(self.with_packages(self._installing_model(entry, file)))

    def _checking(self) -> Steps[str]:
        self.diagnosis = yield from self._packages.diagnosing(self._logic.python())
        return ""

    def _installing(self) -> Steps[str]:
        self._logic.stop()  # Windows cannot replace a library that is in use
        if not (yield from self._packages.installing(self._logic.python(), "contouring", self.torch_build)):
            return _DECLINED
        yield from self._checking()
        return "The packages are installed."

    def _installing_model(self, entry: Entry, file: str | None) -> Steps[str]:
        source = ["--from", file] if file else []
        yield from self._logic.running(["models", "install", entry.name, "--accept-terms", "--overwrite", *source])
        self.models_installed += 1
        installed = f"{entry.title} is installed."
        if entry.kind != "detector":
            return installed
        if not self._ask(f"{installed} {_CHECK}"):
            return f"{installed} It has not been checked, so it is used only if you choose it as the detector."
        try:
            check = yield from self._logic.running(["models", "check", entry.name])
        finally:
            self.models_installed += 1  # the default may have changed
        return "\n".join(check.messages)
