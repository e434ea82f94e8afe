"""`tumsam follow` as a job: a table of visits in, a folder of results out."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tumsam.batch import BatchOptions, BatchResult, Task, Work, folder_name, problem_of, run_batch
from tumsam.batch.fingerprint import fingerprint
from tumsam.batch.results import STATE, TABLE
from tumsam.cohorts.visits import Visit, dated, read_visits
from tumsam.engine import Engine, EngineJob, Outcome
from tumsam.errors import TumSamError, setting
from tumsam.files.output import check_replaceable, fresh_file, spare_inputs
from tumsam.files.spelling import case_key
from tumsam.followup.cache import Cache
from tumsam.followup.decisions import DECISIONS
from tumsam.followup.examiner import Examiner
from tumsam.followup.histories import remember
from tumsam.followup.patient import digest_of, follow_patient
from tumsam.followup.record import COURSE, MEMORY, REPORT, Course, Run, courses_in, memory_of, run_of
from tumsam.followup.tables import TABLES, write_tables
from tumsam.imaging.scans import AnyPath
from tumsam.imaging.unclear import check_labels, check_names
from tumsam.progress import Progress, silent
from tumsam.segmentation.choice import SegmentOptions, choose_models
from tumsam.wording import counted


@dataclass(frozen=True)
class FollowUp:
    courses: list[Course]
    batch: BatchResult


@dataclass(frozen=True)
class FollowJob(EngineJob[FollowUp]):
    """Follow each patient of a table of visits, and write the folder `output`.

    Run again into the same folder, it keeps all names and decisions, and works only on visits that are new. It needs
    `batch.overwrite` if a visit was changed or removed. A patient who fails does not stop the others, and keeps
    the folder that an earlier run wrote.
    """

    kind = "follow"
    table: Path
    output: Path
    options: SegmentOptions = field(default_factory=SegmentOptions)  # for visits without contours
    segments: tuple[str, ...] = ()  # which parts of each mask are lesions, where the table does not say
    labels: tuple[int, ...] = ()
    aligned: bool = False
    batch: BatchOptions = field(default_factory=BatchOptions)
    edited: str = ""  # a patient whose visits may be replaced, and whose failure is the job's
    reviewed: str = ""  # a patient whose decisions are to take effect, so that their failure is the job's too

    @classmethod
    def again(cls, run: Run, output: Path, device: str = "auto") -> "FollowJob":
        """Give the job that a result's stored run describes."""
        pairs = [argument.removeprefix("--").partition("=")[::2] for argument in run.arguments]
        given: dict[str, Any] = dict(pairs)
        models = {name: given[name] for name in ("detector", "refiner", "stripper", "strip") if name in given}
        return cls(
            run.table,
            output,
            SegmentOptions(**models, device=device, insist="insist" in given),
            segments=tuple(value for name, value in pairs if name == "segment"),
            labels=tuple(int(value) for value in given.get("labels", "").split(",") if value),
            aligned="aligned" in given,
        )

    def perform(self, engine: Engine, progress: Progress) -> FollowUp:
        return _follow(self, engine, progress)

    def outcome(self, result: FollowUp) -> Outcome:
        return Outcome(problems=result.batch.problem_lines())


def follow(table: AnyPath, output: AnyPath, progress: Progress = silent, **settings: Any) -> FollowUp:
    """Run one `FollowJob` on an engine of its own. The keywords are the job's other fields."""
    return Engine().run(FollowJob(Path(table), Path(output), **settings), progress)


def job_of(output: Path, table: Path | None = None, **settings: Any) -> FollowJob:
    """Give the job that brings a result up to date with its own table, or with `table`, which may start it."""
    return replace(FollowJob.again(run_of(output, table), output), **settings)


def _follow(job: FollowJob, engine: Engine, progress: Progress) -> FollowUp:
    from tumsam.followup.report import write_cohort_report  # Slicer builds the job, and has no Jinja

    table, output, options = job.table.absolute(), job.output, job.batch
    patients = {name: [_with_job(each, job) for each in visits] for name, visits in read_visits(table).items()}
    everyone = [visit for visits in patients.values() for visit in visits]
    if not (output / MEMORY).is_dir():
        check_replaceable(output, False, ())
    for name in (*TABLES, TABLE, *map(folder_name, patients)):
        spare_inputs(output / name, [table])
    for patient, visits in patients.items():
        spare_inputs(output / folder_name(patient), (path for visit in visits for path in (visit.scan, visit.mask)))

    # A label that no mask has would make every lesion vanish.
    for labels in {visit.labels for visit in everyone if visit.labels}:
        check_labels({visit.mask: visit.scan for visit in everyone if visit.mask and visit.labels == labels}, labels)

    check_names((visit.mask for visit in everyone if visit.mask and visit.shares_choice), job.segments)

    models_id = ""
    if any(not visit.mask for visit in everyone):
        entries = choose_models(job.options, detect=True).entries()
        models_id = fingerprint([job.options, [(entry.settings(), entry.unverified_paths()) for entry in entries]])
    tasks = []
    for done, (patient, visits) in enumerate(patients.items()):
        progress("Checking the visits", done, len(patients))
        tasks.append(_task(patient, visits, models_id, output))
    _check_goes_on({task.case: task.problem for task in tasks if task.problem}, len(tasks), job)
    if not options.overwrite:
        _check_only_adds(tasks, output, job.edited)

    for name in (MEMORY, STATE):
        (output / name).mkdir(parents=True, exist_ok=True)
    # A patient's folder is made again whenever a visit or a decision is added. What takes time is kept in its memory.
    work, options = _Job(job.options, output.absolute(), engine), replace(options, overwrite=True)
    batch = run_batch(work, tasks, output, options, progress, keep_earlier=True)
    _check_goes_on(batch.problems, len(tasks), job)
    Run(table, _arguments(job)).write(output)
    courses = [Course.read(output / folder_name(patient) / COURSE) for patient in batch.results]
    write_tables(courses, output)
    with fresh_file(output / REPORT, overwrite=True) as path:
        if len(tasks) == 1:
            shutil.copyfile(output / courses[0].folder_name / REPORT, path)
        else:
            write_cohort_report(courses, batch.problems, path)
    for course in courses:
        remember(course, output)
    return FollowUp(courses, batch)


@dataclass(frozen=True)
class _PatientTask(Task):
    """The visits' files are read for their fingerprints once, and not again by the batch."""

    visits: Sequence[Visit] = field(default=(), compare=False)
    rows: tuple[str, ...] = ()
    models_id: str = ""


@dataclass(frozen=True)
class _Job:
    options: SegmentOptions = field(compare=False)
    output: Path = field(compare=False)
    engine: Engine = field(compare=False)

    def start(self) -> Work:
        def work(task: Task, folder: Path, progress: Progress) -> None:
            assert isinstance(task, _PatientTask)
            memory = memory_of(self.output, task.case)
            examiner = Examiner(self.engine, Cache(memory / "cache"), self.options, task.models_id, progress)
            follow_patient(task.visits, memory, folder, examiner)
            examiner.cache.drop_unused()

        return work


def _with_job(visit: Visit, job: FollowJob) -> Visit:
    if not visit.segments and not visit.labels:
        visit = replace(visit, segments=job.segments, labels=job.labels, shares_choice=True)
    return replace(visit, aligned=job.aligned)


def _task(patient: str, visits: Sequence[Visit], models_id: str, output: Path) -> _PatientTask:
    keyed = []
    for visit in visits:
        try:
            visit = dated(visit)
        except (TumSamError, OSError) as error:
            return _PatientTask(patient, problem=problem_of(error))
        contours = (
            (visit.mask, visit.segments, visit.labels, visit.reviewed, visit.aligned) if visit.mask else models_id
        )
        keyed.append(replace(visit, inputs_id=fingerprint([visit.scan, visit.series, contours])))
    return _PatientTask(
        patient,
        inputs={"decisions": memory_of(output, patient) / DECISIONS},
        notes=visits[0].notes,
        visits=keyed,
        rows=tuple(map(str, keyed)),
        models_id=models_id if any(not visit.mask for visit in visits) else "",
    )


def _check_only_adds(tasks: Sequence[_PatientTask], output: Path, edited: str) -> None:
    """Refuse to replace an earlier result with anything but one that holds the same visits, and perhaps more."""
    task_of = {folder_name(task.case): task for task in tasks}
    courses = {path: Course.read(path) for path in courses_in(output).values()}
    # These come first, or whoever agrees to replace a visit would lose them unawares.
    for path, course in courses.items():
        for visit in course.visits:
            contours = path.with_name(visit.contours_file)
            if contours.exists() and digest_of(contours) != visit.contours_id:
                raise TumSamError(
                    f"{contours} has been edited, and would be replaced. Move it out of {output}, and give it as that "
                    "visit's mask.",
                    f"Or use {setting('overwrite')} to discard it.",
                    "edited",
                )
    for path, course in courses.items():
        if (task := task_of.get(path.parent.name)) and task.problem:
            raise TumSamError(f"{task.case}: {task.problem}")
        given = {visit.inputs_id for visit in task.visits} if task else set()
        for visit in course.visits if case_key(course.patient) != case_key(edited) else ():
            if visit.inputs_id not in given:
                raise TumSamError(
                    f"{output} holds a visit of {course.patient} on {visit.date} that is no longer in the table, or "
                    f"whose files, models or TumSam version have changed.",
                    f"Use {setting('overwrite')} to replace it. Names and decisions are kept.",
                    "outdated",
                )


def _check_goes_on(problems: dict[str, str], patients: int, job: FollowJob) -> None:
    """Fail if every patient has, or the one for whom the job was started."""
    for patient, problem in problems.items():
        if len(problems) == patients or case_key(patient) == case_key(job.edited or job.reviewed):
            others = f" {counted(len(problems) - 1, 'other patient')} failed too." if len(problems) > 1 else ""
            raise TumSamError(f"{patient}: {problem}{others}")


def _arguments(job: FollowJob) -> list[str]:
    options = job.options
    arguments = [f"--strip={options.strip}", *(f"--segment={name}" for name in job.segments)]
    for kind in ("detector", "refiner", "stripper"):
        if model := getattr(options, kind):
            arguments.append(f"--{kind}={Path(model).absolute() if Path(model).exists() else model}")
    if job.labels:
        arguments.append(f"--labels={','.join(map(str, job.labels))}")
    return arguments + [flag for flag, given in (("--aligned", job.aligned), ("--insist", options.insist)) if given]
