import json

import pytest

from support.extension import MODULES, ROOT, installed_layout
from support.series import write_table, write_visit
from support.simulated_studies import make_study, simulate_choices, write_cases
from support.small_brain import small_brain
from tumsam.imaging import write_image
from tumsam.phantom import generate_head

SCRIPTS = ROOT / "Resources" / "Scripts"
MARKER = "Quokka7"


def assert_passed(done):
    """Slicer only prints an exception that is raised in a slot."""
    assert done.returncode == 0
    assert "PASSED" in done.stdout
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize("module", MODULES)
def test_the_modules_own_test_passes_from_the_installed_layout(application, tmp_path, module):
    installed = installed_layout(tmp_path / "build")
    done = application("own_checks.py", module, modules=[installed])
    assert_passed(done)
    assert f"library: {installed}" in done.stdout


def test_nothing_that_a_reader_can_reach_names_a_source(application, tmp_path):
    (tmp_path / "marker").write_text(MARKER)  # Slicer logs its command line
    done = application("blinding.py", tmp_path)
    assert_passed(done)
    assert MARKER.lower() not in done.stdout.lower()
    written = [path for path in (tmp_path / "settings").rglob("*") if path.is_file()]
    assert not [path for path in written if MARKER.encode() in path.read_bytes()]


def test_a_study_shows_its_refusals_and_never_an_earlier_trial(application, tmp_path):
    assert_passed(application("two_sittings.py", tmp_path))


def test_the_follow_up_tab_answers_a_query_corrects_a_contour_and_edits_a_visit(application, tmp_path):
    brain, old, new = small_brain(lesions=())[0], (-10, -8, -6), (10, 12, 10)
    first = write_visit(tmp_path, "first", brain, [(old, 20)])
    second = write_visit(tmp_path, "second", brain, [(old, 12), (new, 7)])
    rows = [
        {"patient": "P", "date": "2024-01-05", **first, "treated": "yes"},
        {"patient": "P", "date": "2024-03-08", **second, "reviewed": "no"},
    ]
    assert_passed(application("follow_up.py", write_table(tmp_path / "visits.csv", rows)))


def test_headless_scripts_segment_and_evaluate_a_cohort(application, tmp_path):
    for folder, image in zip(("scans", "truth"), generate_head(seed=2, skull=False), strict=True):
        write_image(image, tmp_path / folder / "head.nii.gz")
    (tmp_path / "scans" / "damaged.nii.gz").write_bytes(b"not an image")
    contours, scores = tmp_path / "contours", tmp_path / "scores"
    done = application(SCRIPTS / "segment_cohort.py", tmp_path / "scans", "--output", contours, window=False)
    assert done.returncode == 3
    assert "damaged" in done.stdout

    arguments = ["--reference", tmp_path / "truth" / "head.nii.gz", "--output", scores]
    arguments += ["--candidate", f"ours={contours / 'head' / 'lesions.nii.gz'}"]
    assert application(SCRIPTS / "evaluate_cohort.py", *arguments, window=False).returncode == 0
    assert json.loads((scores / "summary.json").read_bytes())["candidates"]["ours"]["dice"]["estimate"] > 0.6


def test_a_headless_script_analyses_a_study_or_fails_with_one_message(application, tmp_path):
    write_cases(tmp_path / "inputs")
    study, _ = make_study(tmp_path / "inputs")
    simulate_choices(study)
    script, output = SCRIPTS / "analyse_study.py", tmp_path / "analysis"
    assert application(script, study, "--output", output, window=False).returncode == 0
    assert (output / "report.html").is_file()
    failed = application(script, tmp_path / "nothing", "--output", tmp_path / "none", window=False, modules=())
    assert failed.returncode == 1
    assert "nothing" in failed.stdout
    assert "Traceback" not in failed.stdout


def test_a_scripts_views_stay_on_the_lesion(application, tmp_path):
    write_cases(tmp_path / "cases", patients=2, lesions=1)
    assert_passed(application("scripted_trial.py", make_study(tmp_path / "cases")[0] / "readers/ra"))
