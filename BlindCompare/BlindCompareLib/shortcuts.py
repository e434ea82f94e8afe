"""The reader's keys. While they are on, the user's own shortcuts for the same keys are off."""

from collections.abc import Callable, Mapping

import qt


class Shortcuts:
    def __init__(self, window: qt.QWidget, actions: Mapping[str, Callable[[], None]]) -> None:
        keys = {qt.QKeySequence(key).toString() for key in actions}
        # Qt fires neither of two shortcuts that share a key.
        clashing = [each for each in window.findChildren(qt.QShortcut) if each.key.toString() in keys]
        clashing += [each for each in window.findChildren(qt.QAction) if each.shortcut.toString() in keys]
        self._suspended = [each for each in clashing if each.enabled]
        for each in self._suspended:
            each.enabled = False
        self._own = []
        for key, action in actions.items():
            shortcut = qt.QShortcut(qt.QKeySequence(key), window)
            shortcut.autoRepeat = False
            shortcut.connect("activated()", action)
            self._own.append(shortcut)

    def remove(self) -> None:
        for shortcut in self._own:
            shortcut.enabled = False
            shortcut.deleteLater()
        for each in self._suspended:
            each.enabled = True
