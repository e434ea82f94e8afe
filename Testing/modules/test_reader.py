import pytest

from BlindCompareLib.logic import BlindCompareLogic
from BlindCompareLib.reader import LOOK_S, ReaderPresenter
from support.simulated_studies import write_cases, write_study
from tumsam import open_reading
from tumsam.study.coordinator.create import create_study
from tumsam.study.coordinator.preview import Preview
from tumsam.study.study_file import read_study_file

SOURCES = ("AI", "A")


class Sitting:
    def __init__(self, logic, folder, design="pairwise", ending=".nii.gz", extra="", guesses=0):
        write_cases(folder, patients=3, lesions=1, sources=SOURCES, ending=ending)
        extra = f"repeats = 0\nguesses = {guesses}\n{extra}"
        study_file = write_study(folder, design, SOURCES, {"reader": ""}, ending, extra)
        create_study(read_study_file(study_file), folder / "study")
        self.bundle, self.now = folder / "study" / "readers" / "reader", 0.0
        self.presenter = ReaderPresenter(logic, lambda: self.now)
        self.presenter.open(str(self.bundle))

    def wait(self, seconds=LOOK_S + 0.2):
        for _ in range(round(seconds / 0.05)):
            self.now += 0.05
            self.presenter.tick()

    def answer(self, choice, comment=None):
        self.wait()
        if comment:
            self.presenter.comment = comment
        self.presenter.answer(choice)

    def stored(self):
        return [(one.trial, one.choice, one.comment) for one in open_reading(self.bundle).history()]


@pytest.fixture
def logic(scene):
    logic = BlindCompareLogic(scene)
    yield logic
    logic.close()


def test_a_reader_answers_goes_back_stops_and_resumes(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    presenter = sitting.presenter
    assert (presenter.position, presenter.time_left, presenter.can_go_back) == ("Trial 1 of 3", "", False)
    assert [(choice.key, choice.value) for choice in presenter.choices] == [("1", "left"), ("2", "right")]
    sitting.answer("left")
    presenter.go_back()
    assert (presenter.given.choice, presenter.can_go_on) == ("left", True)
    sitting.answer("right")
    assert (presenter.position, presenter.can_go_on) == ("Trial 2 of 3", False)
    presenter.pause()
    assert (presenter.notice, presenter.logic.layout) == ("1 of 3 answers are saved.", None)
    presenter.open(str(sitting.bundle))
    assert (presenter.position, presenter.time_left) == ("Trial 2 of 3", "less than a minute left")
    sitting.answer("left")
    sitting.answer("left")
    assert presenter.finished
    assert [row[:2] for row in sitting.stored()] == [(1, "left"), (1, "right"), (2, "left"), (3, "left")]
    presenter.go_back()
    assert presenter.position == "Trial 3 of 3"


def test_an_answer_records_the_slices_and_views_that_showed_the_contours(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    presenter, first = sitting.presenter, logic.axial_slice
    axial = logic.scene.GetNodeByID("vtkMRMLSliceNodeBlindRightAxial")
    axial.SetSliceOffset(axial.GetSliceOffset() + presenter.trial.scan.GetSpacing()[2])
    presenter.toggle_contours()
    logic.go_to_slice(first - 2)
    logic.go_to_slice(first - 1)
    presenter.toggle_contours()
    presenter.toggle_overlay()
    sitting.answer("left", "close")
    presenter.toggle_all_slices()
    sitting.answer("right")
    presenter.open(str(sitting.bundle))
    presenter.go_back()
    sitting.answer("left")
    one, two, changed = open_reading(sitting.bundle).history()
    assert (one.comment, one.viewing.modes) == ("close", ("side by side", "overlay"))
    assert one.viewing.slices == ((first - 1, first, first + 1), (), ())
    assert (two.viewing.modes, two.viewing.share_seen) == (("overlay", "all slices"), 1)
    assert (changed.viewing.modes[-1], changed.viewing.slices) == ("side by side", two.viewing.slices)


@pytest.mark.parametrize(
    ("design", "answer", "guess"), [("pairwise", "left", "right"), ("rating", "correct", "person")]
)
def test_a_guess_is_asked_for_once_and_only_after_the_answer_is_on_disk(logic, tmp_path, design, answer, guess):
    sitting = Sitting(logic, tmp_path, design, guesses=1)
    presenter = sitting.presenter
    assert "guess" not in presenter.question
    sitting.answer(answer)
    assert sitting.stored() == [(1, answer, "")]
    assert (presenter.trial.number, presenter.can_go_on, presenter.choices[2].label) == (1, False, "I cannot tell")
    assert "Now a guess" in presenter.question
    presenter.answer(guess)  # a doubled key
    assert len(sitting.stored()) == 1
    sitting.answer(guess)
    assert (presenter.trial.number, presenter.guessing) == (2, False)
    assert [(one.choice, one.guess) for one in presenter.reading.history()] == [(answer, ""), (answer, guess)]
    presenter.go_back()
    sitting.answer(answer)
    assert (presenter.trial.number, presenter.guessing) == (2, False)


def test_an_origin_trial_shows_one_contour(logic, tmp_path):
    sitting = Sitting(logic, tmp_path, "origin", extra='under_test = "AI"')
    assert [choice.label for choice in sitting.presenter.choices] == ["Person", "Computer"]
    assert logic.layout.modes == ["one contour"]
    sitting.answer("computer")
    assert sitting.stored() == [(1, "computer", "")]


def test_a_numbered_category_has_its_number_as_its_key(logic, tmp_path):
    scale = 'agree = ["2"]\ncategories = {2 = "Good", 1 = "Fair", 0 = "Poor"}'
    choices = Sitting(logic, tmp_path, "rating", ".png", scale).presenter.choices
    assert [(choice.key, choice.value) for choice in choices] == [("2", "2"), ("1", "1"), ("0", "0")]


def test_a_preview_goes_through_the_trials_and_records_nothing(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    presenter = sitting.presenter
    presenter.open_preview(Preview(tmp_path / "study", "reader"))
    sitting.answer("left")
    for step in (presenter.go_on, presenter.go_on, presenter.go_back):
        step()
    assert (presenter.position, presenter.can_answer) == ("Preview of trial 2 of 3", False)
    assert "AI" not in presenter.notice
    presenter.pause()
    assert (sitting.stored(), presenter.notice, logic.layout) == ([], "", None)


def test_a_held_or_doubled_key_answers_one_trial(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    sitting.answer("left")
    sitting.wait(0.5)  # the delay before a key repeats
    for _ in range(100):
        sitting.presenter.answer("left")
        sitting.wait(0.05)
    assert len(sitting.stored()) == 1


def test_time_with_a_frozen_window_or_hidden_contours_is_not_looking(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    sitting.presenter.tick()
    sitting.now += 5
    sitting.presenter.tick()
    sitting.presenter.answer("left")
    sitting.presenter.toggle_contours()
    sitting.answer("left")
    assert sitting.stored() == []


def test_rating_two_dimensional_images_with_a_comment(logic, tmp_path):
    sitting = Sitting(logic, tmp_path, "rating", ".png")
    presenter = sitting.presenter
    assert [choice.label for choice in presenter.choices][:2] == ["Correct", "Oversegmented"]
    assert all(choice.definition for choice in presenter.choices)
    presenter.toggle_overlay()
    presenter.toggle_planes()
    assert [view.name for view in presenter.logic.layout.views] == ["BlindLeftAxial"]
    sitting.answer("oversegmented", " spills <medially> ")
    assert sitting.stored() == [(1, "oversegmented", "spills <medially>")]


@pytest.mark.parametrize("leave", ["go_on", "pause", "save_comment"])
def test_an_edited_comment_is_saved_without_answering_again(logic, tmp_path, leave):
    sitting = Sitting(logic, tmp_path, "rating", ".png")
    presenter = sitting.presenter
    sitting.answer("oversegmented", "first")
    presenter.comment = "typed before any answer"
    presenter.go_back()
    assert presenter.comment == "first"
    presenter.comment = "second"
    getattr(presenter, leave)()
    presenter.open(str(sitting.bundle))
    assert sitting.stored() == [(1, "oversegmented", "first"), (1, "oversegmented", "second")]
    assert (presenter.position, presenter.comment) == ("Trial 2 of 6", "typed before any answer")


def test_a_trial_that_fails_to_load_shows_nothing_and_can_be_tried_again(logic, tmp_path):
    sitting = Sitting(logic, tmp_path)
    presenter = sitting.presenter
    (sitting.bundle / "scans").rename(sitting.bundle / "away")
    sitting.answer("left")
    assert (presenter.trial, presenter.failed, presenter.can_go_on) == (None, True, True)
    assert "missing or damaged" in presenter.notice
    assert not any(
        each.GetBackgroundVolumeID() for each in logic.scene.GetNodes() if each.IsA("vtkMRMLSliceCompositeNode")
    )
    sitting.answer("left")
    assert len(sitting.stored()) == 1
    (sitting.bundle / "away").rename(sitting.bundle / "scans")
    presenter.go_on()
    assert (presenter.position, presenter.notice) == ("Trial 2 of 3", "")


@pytest.mark.parametrize(("folder", "words"), [("", "Choose the folder"), (".", "not a reader's bundle")])
def test_a_wrong_folder_is_explained(scene, folder, words):
    presenter = ReaderPresenter(BlindCompareLogic(scene))
    presenter.open(folder)
    assert presenter.failed
    assert words in presenter.notice
    assert presenter.logic.layout is None
