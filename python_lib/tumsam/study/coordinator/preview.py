"""Trials as a reader will see them, for the coordinator to check. Nothing is recorded."""

from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.study.coordinator.blinding import check_shapes, clearest_examples, shape_finding, weakest
from tumsam.study.coordinator.key import load_item, read_key, with_styles
from tumsam.study.design.plan import View
from tumsam.study.reader.reading import Trial


class Preview:
    """The trials of one reader, made from the key, so their bundle may be elsewhere. They cannot be answered.

    Without a reader, they are pairs of contours that show what gives a source away, with that source on the left.
    """

    def __init__(self, study: Path, reader: str | None = None) -> None:
        self._study, self._key = study, read_key(study)
        self.captions: list[str] = []
        plans = {one.reader: one.views for one in self._key.assignments}
        if reader is None:
            shapes = check_shapes(with_styles(study, self._key))
            examples, self.finding = clearest_examples(shapes), shape_finding(weakest(shapes, self._key.under_test))
            self._views = [View(item, (habit.source, habit.other)) for habit, item in examples]
            self.captions = [f"On the left, {habit.caption}" for habit, _ in examples]
        elif reader in plans:
            self._views = plans[reader]
        else:
            raise TumSamError(f"{study} has no reader {reader!r}. Choose from: {', '.join(plans)}.")
        self.task, self.total = self._key.task, len(self._views)

    def trial(self, number: int) -> Trial:
        view = self._view(number)
        scan, drawings = load_item(self._study, self._key.items[view.item])
        return Trial.of(number, scan, [drawings[source] for source in view.sources])

    def item_name(self, number: int) -> str:
        """Name the trial's case and lesion."""
        return self._key.items[self._view(number).item].name

    def _view(self, number: int) -> View:
        if not 1 <= number <= self.total:
            raise TumSamError(f"There is no trial {number}. This reader has trials 1 to {self.total}.")
        return self._views[number - 1]
