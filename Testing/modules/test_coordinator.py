import shutil
from dataclasses import replace

import pytest

from BlindCompareLib.coordinator import CoordinatorPresenter
from BlindCompareLib.form import StudyForm, path_in
from BlindCompareLib.logic import BlindCompareLogic
from support.simulated_studies import write_cases
from support.waiting import until_idle
from tumsam import open_reading
from tumsam.errors import TumSamError
from tumsam.runtime.child import Python
from tumsam.study.coordinator.key import read_key


def form_for(folder):
    sources = [["AI", f' "{folder / "AI"}" ', ""], ["Smith, J", str(folder / "A"), "1"], ["", " ", ""]]
    return StudyForm(scans=str(folder / "scans"), sources=sources, readers=[["Kim ", ""]])


def test_a_study_is_created_followed_and_analysed_from_the_form(scene, tmp_path):
    write_cases(tmp_path, patients=3, lesions=1, sources=("AI", "A"))
    questions, opened = [], []
    presenter = CoordinatorPresenter(BlindCompareLogic(scene, Python), lambda q: not questions.append(q), opened.append)
    presenter.create(form_for(tmp_path), str(tmp_path))
    until_idle(presenter.work)
    assert "Kim: 3 trials" in presenter.work.notice
    reading = open_reading(presenter.bundle_of(0))
    assert presenter.study == tmp_path / "study"
    for choice in ("left", "right"):
        reading.answer(reading.next_trial(), choice)
    presenter.refresh()
    assert presenter.rows[0][:3] == ["Kim", "2 of 3", "1 min"]
    presenter.analyse()
    until_idle(presenter.work)
    assert "1 trial(s) have no answer" in questions[0]
    assert "Smith, J" in opened[0].read_text(encoding="utf-8")
    presenter.forget()
    assert (presenter.study, presenter.rows, presenter.work.notice) == (None, [], "")


def test_a_reader_named_in_the_form_never_sees_the_source_that_they_drew(scene, tmp_path):
    write_cases(tmp_path, patients=1, lesions=1, sources=("AI", "A", "B"))
    form = replace(form_for(tmp_path), readers=[["Kim", "B"], ["Smith", "(none)"]])
    form.sources.append(["B", str(tmp_path / "B"), ""])
    BlindCompareLogic(scene, Python).create_study(form.settings(), tmp_path / "study")
    plans = read_key(tmp_path / "study").assignments
    shown = [{source for view in plan.views for source in view.sources} for plan in plans]
    assert shown == [{"AI", "Smith, J"}, {"AI", "Smith, J", "B"}]


def test_a_study_that_may_stop_early_with_cases_mapped_to_patients(scene, tmp_path):
    write_cases(tmp_path, patients=3, lesions=1, sources=("AI", "A"))
    presenter = CoordinatorPresenter(BlindCompareLogic(scene, Python), pytest.fail, pytest.fail)
    cases = presenter.find_cases(replace(form_for(tmp_path), readers=[]))
    assert presenter.work.notice == "Found 3 cases of 3 patients."
    cases[0][1] = cases[1][1]
    form = replace(form_for(tmp_path), patients=cases, under_test="AI", stop_early=True, margin_percent=10)
    assert presenter.find_cases(form) == cases
    presenter.create(form, str(tmp_path))
    until_idle(presenter.work)
    assert (presenter.may_stop_early, read_key(presenter.study).margin, presenter.preview(0).total) == (True, 0.1, 3)
    assert presenter.examples() is None
    assert "too few patients to tell" in presenter.work.notice
    presenter.decide()
    assert "All readers have finished 0 of 2 patients" in presenter.work.notice

    returned = shutil.copytree(presenter.bundle_of(0), presenter.study / "readers" / "Kim (1)")
    presenter.watch(str(presenter.study))
    assert presenter.work.notice.endswith('press "Bring in a returned folder".')
    shutil.move(returned, tmp_path / "returned")
    presenter.refresh()
    assert (presenter.work.notice, presenter.may_stop_early, len(presenter.rows)) == ("", True, 1)


def test_the_form_passes_on_only_what_its_design_uses(tmp_path):
    scale = [["bad", ""], ["fair", ""], ["good", ""]]
    form = replace(form_for(tmp_path), categories=scale, ordered=True, agree="Fair, good", computer="ai")
    form = replace(form, under_test="AI", stop_early=True, margin_percent=5, readers=[["Smith", "(None)"]])
    rating, origin = (replace(form, design=design).settings() for design in ("rating", "origin"))
    assert (rating.task.ordered, rating.agreeing, rating.stop_early) == (True, ("fair", "good"), False)
    assert (origin.computer, origin.margin, origin.readers[0].own) == (("AI",), None, ())


def test_the_form_reads_what_people_type(tmp_path):
    form = form_for(tmp_path)
    form.sources.append(["C", 'Dr "C"', 'GTV*; "Met 1, left"'])
    settings = replace(form, readers=[["Kim", "smith, j"], ["Lee", " ai "]], ties=True).settings()
    assert [reader.own for reader in settings.readers] == [("Smith, J",), ("AI",)]
    choices = [(one.labels, one.segments) for one in settings.sources]
    assert choices == [((), ()), ((1,), ()), ((), ("GTV*", "Met 1, left"))]
    assert path_in('Dr "C"', "").name == 'Dr "C"'
    rating = replace(form, design="rating", ties=True, categories=[["fine", "No edit"], ["poor", ""]]).settings()
    assert (rating.agreeing, rating.ties) == (("fine",), False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scans": " "}, "Choose the folder of scans"),
        ({"readers": [["", "AI"]]}, "A reader has no name"),
        ({"readers": [["Kim", "Jones"]]}, "Jones"),
        ({"readers": [["Smith", ""]]}, "Did reader 'Smith' draw the source 'Smith, J'"),
        ({"stop_early": True}, "Choose the source under test"),
        ({"design": "origin"}, "that a computer drew"),
        ({"design": "rating", "categories": [["1", "Unusable"], ["2", "Good"]]}, "Either end of a scale"),
        ({"readers": []}, "Add at least one reader"),
        ({"sources": [["AI", "", ""]]}, "the contours of AI"),
    ],
)
def test_a_mistake_in_the_form_is_named(tmp_path, change, words):
    with pytest.raises(TumSamError, match=words):
        replace(form_for(tmp_path), **change).settings()
