"""`tumsam review` on a result of `tumsam follow`."""

from pathlib import Path

from tumsam.contouring.review import Verdicts
from tumsam.engine import Engine
from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import case_key
from tumsam.followup.decisions import Reviewer
from tumsam.followup.record import Course, TimePoint, course_in, courses_in
from tumsam.followup.run import job_of
from tumsam.followup.terms import PRESENT
from tumsam.progress import Progress


def review_visit(
    output: Path, patient: str | None, visit: str | None, verdicts: Verdicts, progress: Progress
) -> Course:
    """Record decisions on one visit, follow the visits again, and give the patient's course as it then stands."""
    if not verdicts:
        return _course_of(output, patient)
    _follow_again(output, patient, progress)  # so that no decision is made on a course that is out of date
    course = _course_of(output, patient)
    points = {each.name: each for each in course.visits}
    if visit is None or visit not in points:
        raise TumSamError(f"The visits are {', '.join(points)}.", f"Choose one with {setting('visit', 'DATE')}.")
    accepted, rejected = _lesions_meant(verdicts, points[visit])
    reviewer = Reviewer(output, course.patient, verdicts.signature().by)
    with reviewer.together():
        reviewer.confirm(visit, *accepted)
        for name in rejected:
            reviewer.reject(visit, name)
        for query, answer in verdicts.answers.items():
            reviewer.answer(visit, query, answer)
    _follow_again(output, course.patient, progress)
    return course_in(output, course.patient)


def _course_of(output: Path, patient: str | None) -> Course:
    courses = list(map(Course.read, courses_in(output).values()))
    meant = [each for each in courses if not patient or case_key(each.patient) == case_key(patient)]
    if len(meant) != 1:
        names = ", ".join(each.patient for each in courses)
        raise TumSamError(f"{output} holds the patients {names}.", f"Choose one with {setting('patient', 'NAME')}.")
    return meant[0]


def _lesions_meant(verdicts: Verdicts, visit: TimePoint) -> tuple[list[str], list[str]]:
    """Name the lesions to accept, and those to reject."""
    accepted, rejected = (
        [f"Lesion {name}" if name.isdecimal() else name.capitalize() for name in names]
        for names in (verdicts.accept, verdicts.reject)
    )
    if "*" in rejected or set(accepted) & set(rejected):
        raise TumSamError("Name each lesion to reject, and none that is also accepted.")
    # To accept a contour says that it is a metastasis, and would overrule a no to that question.
    asked = [each for each in visit.queries if each.code == "new_lesion"]
    answers = {each.lesion: verdicts.answers.get(each.key) or verdicts.answers.get(each.code) for each in asked}
    denied = [each.lesion for each in asked if (answers[each.lesion] or each.answer) == "no"]
    if both := [name for name in accepted if answers.get(name) == "no"]:
        raise TumSamError(f"{both[0]} cannot be accepted and also be no metastasis.", "Give only one of the two.")
    if "*" in accepted:  # which does not confirm that a lesion is gone
        drafts = [name for name, each in visit.lesions.items() if each.state == PRESENT and not each.reviewed]
        named = [name for name in accepted if name != "*"]
        accepted = [name for name in drafts if name not in rejected + denied] + named
    return accepted, rejected


def _follow_again(output: Path, patient: str | None, progress: Progress) -> None:
    try:
        Engine().run(job_of(output, reviewed=patient or ""), progress)
    except TumSamError as error:
        if error.code != "outdated":
            raise
        raise TumSamError(error.cause, "First run `tumsam follow` on it with --overwrite.", error.code) from error
