"""Our loaders and preprocessing against the owners' code, on seeded weights that went through `models install`."""

import pickle
import shutil
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from scipy import ndimage
from skimage.transform import resize

import tumsam
from support.published_files import NARROW, SMALL_FRAME, save_aurora, save_hd_bet, v1_plans
from support.small_brain import small_brain
from support.tiny_models import save_sam
from tumsam.imaging import image_like
from tumsam.models import catalogue
from tumsam.networks.arrays import Patch
from tumsam.networks.basic_unet import BasicUnetDetector
from tumsam.networks.device import choose_hardware
from tumsam.networks.install import install
from tumsam.networks.nnunet.predict import Nnunet, NnunetStripper, with_margin
from tumsam.networks.sam.refine import SamRefiner
from tumsam.progress import silent
from tumsam.segmentation import strip
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.detection import lesion_probability
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions

pytestmark = [pytest.mark.usefixtures("publisher"), pytest.mark.filterwarnings("ignore")]
voxels = sitk.GetArrayFromImage
CPU = choose_hardware("cpu", full_precision=True)


def owners(module):
    return pytest.importorskip(module, reason="needs: pip install --no-deps nnunet==1.7.1 brainles-aurora==0.2.7")


def v1_export(root, plans, monkeypatch):
    """Built, saved and exported by nnU-Net v1 itself. Gives the zip and the model's folder."""
    training = owners("nnunet.training.network_training.nnUNetTrainerV2")
    exporting = owners("nnunet.inference.pretrained_models.collect_pretrained_models")
    folder = root / "3d_fullres" / "Task001_Mets" / "nnUNetTrainerV2__nnUNetPlansv2.1"
    (fold := folder / "all").mkdir(parents=True)
    (folder / "plans.pkl").write_bytes(pickle.dumps(plans))
    trainer = training.nnUNetTrainerV2(str(folder / "plans.pkl"), "all", str(folder), str(root), stage=1)
    trainer.initialize(training=False)
    torch.manual_seed(0)
    for parameter in trainer.network.parameters():  # biases and norms start as constants, which would hide a mix-up
        torch.nn.init.normal_(parameter, std=0.5)
    trainer.all_tr_losses = [np.float32(0.5)]
    trainer.save_checkpoint(str(fold / "model_final_checkpoint.model"))
    for name in ("debug.json", "progress.png"):
        (fold / name).touch()
    monkeypatch.setattr(exporting, "network_training_output_dir", str(root))
    path = root / "Metastases_T1post.zip"
    exporting.export_pretrained_model("Task001_Mets", str(path), ("3d_fullres",), folds=("all",), strict=False)
    return path, folder


@pytest.mark.parametrize(
    ("spacing", "plans"),
    [
        ((3.0, 2.5, 2.0), {}),
        ((3.0, 2.5, 2.0), {"use_mask": False, "transpose": (2, 0, 1)}),
        ((6.0, 1.5, 1.5), {"spacing": (5.0, 3.0, 3.0), "flat_first": True}),
    ],
    ids=["plain", "transposed, no mask", "thick slices"],
)
def test_ucsf_bmsr_gives_nnunet_v1s_own_probabilities(tmp_path, monkeypatch, spacing, plans):
    path, folder = v1_export(tmp_path, v1_plans(**plans), monkeypatch)
    with zipfile.ZipFile(tmp_path / "all models.zip", "w") as download:
        download.writestr("models/Metastases_T1post_T1pre.zip", "another")
        download.write(path, f"models/{path.name}")
    install("ucsf-bmsr", tmp_path / "all models.zip")
    scan, _ = small_brain(spacing=spacing)
    brain = prepare_brain(sitk.DICOMOrient(scan, "ASL"), CPU.device, "never")
    found = Nnunet(catalogue.find("detector", "ucsf-bmsr"), CPU).probability(brain.native, silent)

    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    restore = owners("nnunet.training.model_restore").load_model_and_checkpoint_files
    trainer, (weights,) = restore(str(folder), "all", False, "model_final_checkpoint")
    trainer.load_checkpoint_ram(weights, False)
    sitk.WriteImage(scan, tmp_path / "scan.nii.gz")
    image, *_ = trainer.preprocess_patient([str(tmp_path / "scan.nii.gz")])
    _, softmax = trainer.predict_preprocessed_data_return_seg_and_softmax(
        image, mirror_axes=trainer.data_aug_params["mirror_axes"], mixed_precision=False
    )
    expected = softmax[1].transpose(trainer.transpose_backward)
    assert expected.std() > 0.01
    assert np.abs(found - expected).max() < 5e-4


def test_aurora_gives_its_own_packages_probabilities(publisher, tmp_path, monkeypatch):
    model, data = owners("brainles_aurora.inferer.model"), owners("brainles_aurora.inferer.data")
    path = publisher.publish("aurora", save_aurora, **SMALL_FRAME)
    detector = BasicUnetDetector(entry := install("aurora"), CPU)
    scan = sitk.ConstantPad(small_brain(spacing=(1.0, 1.0, 1.0))[0], (8, 1, 2), (2, 5, 4))  # off centre in its frame
    brain = prepare_brain(sitk.DICOMOrient(scan, "ASL"), CPU.device, "never")
    found = lesion_probability(brain, detector, entry, silent)

    build = model.BasicUNet
    monkeypatch.setattr(model, "check_model_weights", lambda: path.parent)  # which would download them
    monkeypatch.setattr(model, "BasicUNet", lambda **options: build(**options | {"features": NARROW}))
    monkeypatch.setattr(model.ModelHandler, "_post_process", lambda _, **logits: next(iter(logits.values()))[0])
    config = model.AuroraInfererConfig(tta=False)
    assert config.crop_size == (192, 192, 32)
    config = replace(config, crop_size=SMALL_FRAME["window_voxels"][::-1])
    sitk.WriteImage(scan, tmp_path / "scan.nii.gz")  # in LPS, as BraTS Toolkit prepares its input
    images, handler = data.DataHandler(config), model.ModelHandler(config, CPU.device)
    files = images.validate_images(t1c=str(tmp_path / "scan.nii.gz"))
    handler.load_model(images.determine_inference_mode(files), 1)
    expected = handler.infer(images.get_data_loader(files))[1].sigmoid().numpy().T[brain.region]
    assert expected.std() > 0.02
    assert np.abs(found - expected).max() < 2e-3


def test_auroras_result_depends_on_neither_the_field_of_view_nor_the_scale_of_intensities(publisher):
    publisher.publish("aurora", save_aurora, frame_voxels=[40, 70, 70], window_voxels=[32, 80, 80])
    detector, scan = BasicUnetDetector(entry := install("aurora"), CPU), small_brain(spacing=(3.0, 0.8, 2.0))[0]
    other = sitk.ConstantPad(scan, (9, 0, 3), (0, 20, 0))
    other = image_like(voxels(other).astype(np.float32) * 3 + 1000, other)
    first, second = (prepare_brain(image, CPU.device, "never") for image in (scan, other))
    found = lesion_probability(first, detector, entry, silent)
    assert found.shape == pytest.approx(np.multiply(first.native.shape, first.native.spacing_mm), abs=0.5)
    assert np.abs(found - lesion_probability(second, detector, entry, silent)).max() < 1e-4


def test_hd_bet_gives_nnunets_own_mask_and_the_run_names_it(publisher, tmp_path, monkeypatch):
    shutil.unpack_archive(publisher.publish("hd-bet", save_hd_bet), tmp_path / "owners")
    entry, (scan, truth) = install("hd-bet"), small_brain(spacing=(3.0, 2.5, 2.0))
    spacing_mm = scan.GetSpacing()[::-1]
    monkeypatch.setattr("tumsam.networks.nnunet.predict.with_margin", lambda mask, _: mask)
    found = NnunetStripper(entry, CPU).brain_mask(voxels(scan).astype(np.float32), spacing_mm, silent)

    # All that `hd-bet --disable_tta` does, on a scan in MNI's orientation, as its authors ask.
    predictor = nnUNetPredictor(use_mirroring=False, device=CPU.device, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(tmp_path / "owners"), "all")
    standard = voxels(sitk.DICOMOrient(scan, "LAS"))[None].astype(np.float32)
    expected = predictor.predict_single_npy_array(standard, {"spacing": spacing_mm})[:, ::-1] > 0
    assert 0.05 < expected.mean() < 0.95
    assert tumsam.dice(found, expected) > 0.999

    monkeypatch.setattr(strip, "_SMALLEST_BRAIN_ML", 1)
    result = Segmenter(SegmentOptions(refiner="none", strip="always")).segment(
        scan, sitk.Cast(truth > 0, sitk.sitkUInt8)
    )
    assert result.provenance.stripper.files == entry.files
    assert result.provenance.note().text == "Stripper: HD-BET 2."


def test_a_strippers_mask_gets_a_margin_in_millimetres_and_keeps_no_holes():
    mask = np.zeros((9, 30, 30), bool)
    mask[2:7, 10:20, 10:20], mask[4, 11:19, 11:19] = True, False
    wide = with_margin(mask, (5.5, 1.0, 0.5))
    assert ndimage.find_objects(wide.astype(int)) == [(slice(2, 7), slice(8, 22), slice(6, 24))]
    assert wide[2:7, 10:20, 10:20].all()


def test_medsam_follows_its_authors_recipe(publisher):
    path = publisher.publish("medsam", save_sam)
    refiner, stock = SamRefiner(entry := install("medsam"), CPU), save_sam(path)
    brain = prepare_brain(small_brain()[0], CPU.device, "never")
    volume = brain.working
    lesion = Patch(np.ones((1, 16, 20), np.float32), (slice(15, 16), slice(14, 30), slice(26, 46)), volume.shape)
    found = refiner.refine(brain.z_scores, [lesion], entry, silent)[0].probability

    black, white = np.percentile(volume.values[volume.values > 0], (0.5, 99.5))
    plane = np.uint8(255 * ((volume.values[15] - black) / (white - black)).clip(0, 1))
    top, left = (-((length - 256) // 2) for length in plane.shape)  # a slice of 256 mm, as in most head scans
    plane = np.pad(plane, [(top, 256 - top - plane.shape[0]), (left, 256 - left - plane.shape[1])])
    image = resize(plane, (1024, 1024), order=3, preserve_range=True).astype(np.uint8)
    box = 4 * torch.tensor([[[left + 24, top + 12, left + 48, top + 32]]])
    with torch.no_grad():
        embedding = stock.image_encoder(torch.tensor(image / image.max()).float().expand(1, 3, -1, -1))
        prompts = stock.prompt_encoder(None, box, None)
        logits, _ = stock.mask_decoder(embedding, stock.prompt_encoder.get_dense_pe(), *prompts, False)
    expected = logits[0, 0, top:, left:].sigmoid().numpy()[found.region[1:]]
    assert np.abs(found.values[0] - expected).max() < 0.1 * expected.std()
