"""`tumsam review` on a result of `tumsam follow`."""

from pathlib import Path

from tumsam.contouring.review import Verdicts
from tumsam.engine import Engine
from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import case_key
from tumsam.followup.decisions import Reviewer
from tumsam.followup.record import Course, courses_in, run_of
from tumsam.followup.run import FollowJob
from tumsam.followup.terms import PRESENT
from tumsam.progress import Progress


def review_visit(
    output: Path, patient: str | None, visit: str | None, verdicts: Verdicts, progress: Progress
) -> Course:
    """Record decisions on one visit, follow the visits again, and give the patient's course as it then stands."""
    if verdicts:
        _follow_again(output, progress)  # so that no decision is made on a course that is out of date
    courses = {path: Course.read(path) for path in courses_in(output).values()}
    meant = [path for path, each in courses.items() if not patient or case_key(each.patient) == case_key(patient)]
    if len(meant) != 1:
        names = ", ".join(each.patient for each in courses.values())
        raise TumSamError(f"{output} holds the patients {names}.", f"Choose one with {setting('patient', 'NAME')}.")
    course = courses[meant[0]]
    if not verdicts:
        return course
    points = {each.name: each for each in course.visits}
    if visit is None or visit not in points:
        raise TumSamError(f"The visits are {', '.join(points)}.", f"Choose one with {setting('visit', 'DATE')}.")
    accepted, rejected = (
        [f"Lesion {name}" if name.isdecimal() else name.capitalize() for name in names]
        for names in (verdicts.accept, verdicts.reject)
    )
    if "*" in rejected or set(accepted) & set(rejected):
        raise TumSamError("Name each lesion to reject, and none that is also accepted.")
    # To accept a contour says that it is a metastasis, and would overrule a no to that question.
    asked = [each for each in points[visit].queries if each.code == "new_lesion"]
    answers = {each.lesion: verdicts.answers.get(each.key) or verdicts.answers.get(each.code) for each in asked}
    denied = [each.lesion for each in asked if (answers[each.lesion] or each.answer) == "no"]
    if both := [name for name in accepted if answers.get(name) == "no"]:
        raise TumSamError(f"{both[0]} cannot be accepted and also be no metastasis.", "Give only one of the two.")
    if "*" in accepted:  # which does not confirm that a lesion is gone
        drawn = [
            name
            for name, each in points[visit].lesions.items()
            if each.state == PRESENT and not each.reviewed and name not in rejected + denied
        ]
        accepted = [*drawn, *(name for name in accepted if name != "*")]
    reviewer = Reviewer(output, course.patient, verdicts.signature().by)
    with reviewer.together():
        reviewer.confirm(visit, *accepted)
        for name in rejected:
            reviewer.reject(visit, name)
        for query, answer in verdicts.answers.items():
            reviewer.answer(visit, query, answer)
    _follow_again(output, progress)
    return Course.read(meant[0])


def _follow_again(output: Path, progress: Progress) -> None:
    try:
        Engine().run(FollowJob.again(run_of(output), output), progress)
    except TumSamError as error:
        if error.code != "outdated":
            raise
        raise TumSamError(error.cause, "First run `tumsam follow` on it with --overwrite.", error.code) from error
