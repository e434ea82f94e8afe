import shutil

import pytest
import SimpleITK as sitk

from support.small_brain import STRIPPED, small_brain
from support.tiny_models import edit_json, save_nnunet, save_sam
from tumsam import TumSamError
from tumsam.models import catalogue, checks
from tumsam.models.download import weights_file
from tumsam.networks.nnunet.load import load_nnunet
from tumsam.networks.registry import network_of
from tumsam.networks.sam.load import load_sam
from tumsam.progress import silent


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(catalogue.default("detector").folder, tmp_path / "copy")


def test_the_starter_says_what_it_is_not_and_stays_small(command):
    for kind in ("detector", "refiner"):
        entry = catalogue.default(kind)
        for text in (f"{entry.trained_on} {entry.validated_on} {entry.terms}", (entry.folder / "CARD.md").read_text()):
            assert all(words in text for words in ("Gliomas", "generated lesions", "on metastases", "Non-commercial"))
    assert sum(path.stat().st_size for path in catalogue.BUNDLED.rglob("*")) < 30e6
    assert "starter (default)" in command("models", "list").out


def test_a_model_in_the_users_folder_goes_by_its_folders_name(copy):
    shutil.copytree(copy, catalogue.user_folder("detector") / "Ours")
    assert [entry.name for entry in catalogue.entries("detector")] == ["starter", "Ours", "ucsf-bmsr", "aurora"]
    folder = catalogue.find("detector", "ours").folder
    edit_json(folder / "model.json", lambda entry: entry.update(preference=50))
    assert catalogue.default("detector").name == "starter"
    checks.save_outcome(catalogue.find("detector", "ours"), "sample", True, catalogue.checks_file())
    assert catalogue.default("detector").name == "Ours"


def test_a_name_that_means_two_different_models_is_refused(copy, monkeypatch):
    shutil.copytree(copy, installed := catalogue.user_folder("detector") / "copy")
    monkeypatch.chdir(copy.parent)
    assert catalogue.find("detector", "copy").folder == installed
    edit_json(copy / "model.json", lambda entry: entry["files"].update({"plans.json": "trained again"}))
    with pytest.raises(TumSamError, match="two different models"):
        catalogue.find("detector", "copy")
    assert catalogue.find("detector", "./copy").folder == copy


def test_a_refiners_entry_that_names_no_weights_is_explained(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 2, "kind": "refiner", "name": "mine"}')
    with pytest.raises(TumSamError, match="must list one file"):
        load_sam(catalogue.find("refiner", tmp_path))


def test_a_detectors_labels_are_not_taken_for_a_masks(command, tmp_path):
    done = command("segment", "scan.nii", "-o", tmp_path / "out", "--from-mask", "mask.nii", "--detector-labels", "1")
    assert "takes the detector's place" in done.err


def test_a_model_keeps_its_settings_by_whichever_path_it_is_given(copy, tmp_path):
    for given in (copy / "fold_0", copy / "fold_0/checkpoint_final.pth", tmp_path):
        assert catalogue.find("detector", given) == catalogue.find("detector", copy)
    folder = save_nnunet(tmp_path / "Dataset501", folds=("0", "1"))
    (folder / "model.json").write_text('{"format_version": 1, "kind": "detector", "name": "m", "orientation": "RAS"}')
    for given, folds in ((folder.parent, 2), (folder / "fold_1", 1), (folder / "fold_1/checkpoint_final.pth", 1)):
        entry = catalogue.find("detector", given)
        assert (entry.orientation, len(load_nnunet(entry)[0][0].networks)) == ("RAS", folds)


def test_a_check_lapses_when_the_labels_of_an_unlisted_model_change(tmp_path):
    entry = catalogue.find("detector", save_nnunet(tmp_path))
    checks.save_outcome(entry, "sample", True, catalogue.checks_file())
    assert catalogue.has_passed(entry)
    edit_json(entry.folder / "dataset.json", lambda dataset: dataset.update(labels={"background": 0, "oedema": 1}))
    assert catalogue.has_passed(entry) is None


def test_a_wrong_name_or_kind_is_explained(copy):
    with pytest.raises(TumSamError, match=r"no refiner named smam.*starter, sam, .*medsam"):
        catalogue.find("refiner", "smam")
    with pytest.raises(TumSamError, match="holds a detector, not a refiner"):
        catalogue.find("refiner", copy)


def test_altered_weights_and_newer_formats_are_refused(copy):
    with (copy / "fold_0/checkpoint_final.pth").open("ab") as file:
        file.write(b"0")
    with pytest.raises(TumSamError, match="checksum differs"):
        load_nnunet(catalogue.find("detector", copy))
    edit_json(copy / "model.json", lambda entry: entry.update(format_version=99))
    with pytest.raises(TumSamError, match="newer TumSam"):
        catalogue.find("detector", copy)


def test_medsams_file_gets_medsams_preprocessing_under_any_name(tmp_path):
    with (tmp_path / "renamed.pth").open("wb") as file:
        file.truncate(375_049_145)
    save_sam(tmp_path / "medsam_vit_b.pth")
    save_sam(tmp_path / "other.pth")
    found = [catalogue.find("refiner", path) for path in sorted(tmp_path.glob("*.pth"))]
    assert [(entry.normalisation, entry.mode) for entry in found] == [
        ("medsam", "whole-slice"),
        ("sam", "crops"),
        ("medsam", "whole-slice"),
    ]
    assert found[2].title == "renamed.pth, prompted as MedSAM"  # nothing shows that it is MedSAM itself


@pytest.mark.parametrize("slip", [{"orientation": "lps"}, {"input_grid": "Working"}])
def test_a_slip_in_a_models_entry_is_named(copy, slip):
    edit_json(copy / "model.json", lambda entry: entry.update(slip))
    with pytest.raises(TumSamError, match=f"model.json is not a valid model entry .{next(iter(slip))} is"):
        catalogue.find("detector", copy)


@pytest.mark.parametrize(
    "slip", [{"labels": ["1"]}, {"least_peak": 20}, {"least_peak": float("nan")}, {"kind": "Net"}, {"remarks": ""}]
)
def test_a_value_that_would_hide_every_lesion_or_is_unknown_is_named(copy, slip):
    edit_json(copy / "model.json", lambda entry: entry.update(slip))
    with pytest.raises(TumSamError, match=f"not a valid model entry .(detector.)?{next(iter(slip))} (is|cannot)"):
        catalogue.find("detector", copy)


def test_a_version_in_quotes_is_named(copy):
    edit_json(copy / "model.json", lambda entry: entry.update(format_version="2"))
    with pytest.raises(TumSamError, match=r"is '2'\. Write a number, without quotes"):
        catalogue.find("detector", copy)


def test_an_entry_may_have_whole_numbers_with_a_point_and_nulls(copy):
    edit_json(copy / "model.json", lambda entry: entry.update(labels=[1.0], least_peak=None, title=None))
    entry = catalogue.find("detector", copy)
    assert (repr(entry.labels), entry.least_peak, entry.title) == ("(1,)", 0.5, "starter")


def test_an_unknown_network_is_named(copy):
    edit_json(copy / "model.json", lambda entry: entry.update(network="unet"))
    with pytest.raises(TumSamError, match="is 'unet', not one of: nnunet"):
        network_of(catalogue.find("detector", copy))


def test_a_result_never_replaces_its_own_input(command, tmp_path):
    sitk.WriteImage((images := small_brain(spacing=(3.0, 3.0, 3.0)))[0], scan := tmp_path / "scan.mha")
    (out := tmp_path / "out").mkdir()
    sitk.WriteImage(images[1], edited := out / "lesions.seg.nrrd")
    done = command("segment", scan, "-o", out, "--from-mask", edited, "--overwrite", "--refiner=none", *STRIPPED)
    assert ("is an input" in done.err, list(out.iterdir())) == (True, [edited])


def test_a_cohort_does_not_resume_with_a_models_settings_changed(command, copy, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    sitk.WriteImage(small_brain(lesions=(), spacing=(3.0, 3.0, 3.0))[0], scans / "a.mha")
    arguments = ("segment", scans, "-o", tmp_path / "out", "--detector", copy, "--refiner=none", *STRIPPED)
    assert command(*arguments).status == 0
    edit_json(copy / "model.json", lambda entry: entry.update(mirror_axes=[]))
    assert "--overwrite" in command(*arguments).err


def test_missing_weights_say_where_a_hand_copied_file_goes(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    entry, place = catalogue.find("refiner", "sam"), catalogue.user_folder("refiner") / "sam" / "model.safetensors"
    with pytest.raises(TumSamError, match="are missing") as failure:
        weights_file(entry, silent)
    assert str(place) in str(failure.value)
    place.parent.mkdir(parents=True)
    save_sam(place)
    assert weights_file(entry, silent) == place


@pytest.mark.parametrize("content", [b"", b"not weights", b"PK\x03\x04 cut short"])
def test_a_file_that_is_not_weights_is_refused(tmp_path, content):
    (tmp_path / "sam.pth").write_bytes(content)
    with pytest.raises(TumSamError, match="not a readable weights file"):
        load_sam(catalogue.find("refiner", tmp_path / "sam.pth"))
