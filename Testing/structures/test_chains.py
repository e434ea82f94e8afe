"""Through any chain of commands, nothing rejected comes back, no draft becomes reviewed, and no note is lost."""

from pathlib import Path

import numpy as np
import pytest

from support.clinic_files import ENDINGS, LABEL_ENDINGS, PLACES, SHAPE, lesion, places_in, write_mask
from support.series import read_rows
from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want
from tumsam.notes import Note, lesion_note

THICK = Note("thick_slices", "The slices are thick.")
QUERY = Note("other_sequence", "It may be a T2.", "Is it a T1?")


class Chain:
    """A file that passes through commands, beside what is true of each of its places."""

    def __init__(self, scan, command, rng):
        self.scan, self.command, self.rng, self.steps = scan, command, rng, []
        statuses = ["draft", *rng.choice(["accepted", "draft", "rejected", "candidate"], 3)]
        self.truth = dict(enumerate(map(str, rng.permutation(statuses)), 1))
        self.open_query = rng.random() < 0.4
        self.notes = [THICK, QUERY][: 1 + self.open_query]
        segments = [lesion(n, status, notes=(self.own_note(n),)) for n, status in self.truth.items()]
        self.path = write_mask(Path(), scan, segments, str(rng.choice(list(ENDINGS))), notes=self.notes)
        self.has_margins = False

    @staticmethod
    def own_note(place):
        return lesion_note("uncertain", f"Place {place} is uncertain.")

    def run(self, *arguments):
        self.steps.append(" ".join(map(str, arguments)))
        return self.command(*arguments)

    def stored(self):
        chosen = choose(self.path, self.scan, Selection(want=Want.AS_STORED))
        return chosen.notes, [(each.segment, places_in(each.whole(SHAPE))) for each in chosen.structures()]

    def convert(self, name, format=None):
        format = format or str(self.rng.choice([*ENDINGS, *LABEL_ENDINGS]))
        out = Path(name + ENDINGS.get(format, format))
        options = ["--format", format] if format in ("rtstruct", "seg") else []
        if format in LABEL_ENDINGS and self.has_margins:
            options += ["--segment", "GTV*", "--split"]
        elif format != "seg.nrrd" and not self.has_margins:
            options += [[], [], ["--split"], ["--merge"]][self.rng.integers(4)]
        done = self.run("convert", self.path, out, "--like", "scan", *options)
        assert done.status == 0, (done.err, self.steps)
        self.path, self.has_margins = out, self.has_margins and "--split" not in options

    def review(self, name):
        if not self.path.name.endswith(".seg.nrrd") or self.path.name.startswith("targets"):
            self.convert(name, "seg.nrrd")
        if not (held := [each for each in self.stored()[1] if each[0].type == "GTV"]):
            return
        segment, places = held[self.rng.integers(len(held))]
        status, answer = str(self.rng.choice(["accepted", "rejected"])), self.open_query and self.rng.random() < 0.5
        verdicts = [f"--{status[:-2]}", segment.name, *(["--answer", "other_sequence=yes"] if answer else [])]
        done = self.run("review", self.path, "--reviewer", "Ann", *verdicts)
        if done.status:
            assert "is also part of" in done.err, (done.err, self.steps)
        else:
            self.truth |= dict.fromkeys(places, status)
            self.open_query &= not answer

    def targets(self, name):
        options = [["--drafts"], []][self.rng.integers(2)] + [["--margin", 1], []][self.rng.integers(2)]
        done = self.run("targets", self.path, "--scan", "scan", "-o", name, *options)
        if done.status:
            assert "holds no lesion" in done.err or (self.open_query and QUERY.question in done.err), self.steps
            return
        assert not self.open_query, self.steps
        assert THICK.text in Path(name, "report.html").read_text(encoding="utf-8"), self.steps
        self.path = Path(name, str(self.rng.choice(["targets.seg.nrrd", "targets.rtstruct.dcm"])))
        self.has_margins = True
        if "--drafts" not in options:
            assert all(self.truth[place] == "accepted" for _, places in self.stored()[1] for place in places), (
                self.steps
            )

    def follow(self, name):
        Path(f"{name}.csv").write_text(f"patient,scan,mask\nP,scan,{self.path.as_posix()}\n")
        drafts = any(each.status == "draft" and each.type == "GTV" and len(at) == 1 for each, at in self.stored()[1])
        done = self.run("follow", f"{name}.csv", "-o", name)
        if done.status:
            assert "holds no GTV" in done.err, (done.err, self.steps)
            return
        (visit,) = read_rows(Path(name, "visits.csv"))
        assert not (drafts and visit["reviewed"] == "yes"), self.steps
        assert (THICK.text in visit["notes"], visit["queries"]) == (True, "other_sequence" * self.open_query), (
            self.steps
        )
        self.path, self.has_margins = Path(name, visit["segmentation"]), False

    def check(self):
        notes, structures = self.stored()
        assert {note.text for note in self.notes} <= {note.text for note in notes}, self.steps
        assert self.open_query == any(note.is_open for note in notes), self.steps
        for segment, places in structures:
            for place in places:
                if segment.status not in ("rejected", "candidate"):
                    assert self.truth[place] in ("accepted", "draft"), (segment, self.steps)
                    assert segment.status == "draft" or self.truth[place] == "accepted", (segment, self.steps)
                assert self.own_note(place) in segment.notes, (segment, self.steps)


@pytest.mark.parametrize("seed", range(24))
def test_any_chain_of_convert_review_targets_and_follow(scan, command, seed):
    chain = Chain(scan, command, np.random.default_rng(seed))
    assert len(chain.truth) == len(PLACES)
    for number in range(6):
        getattr(chain, chain.rng.choice(["convert", "review", "targets", "follow"]))(f"step{number}")
        chain.check()
