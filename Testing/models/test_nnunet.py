import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from skimage.transform import resize

from support.chests import generate_chest
from support.small_brain import small_brain
from support.tiny_models import configuration, edit_json, save_nnunet
from tumsam import TumSamError
from tumsam.models import catalogue
from tumsam.networks.device import choose_hardware
from tumsam.networks.nnunet.lesion_labels import lesion_channels
from tumsam.networks.nnunet.load import load_nnunet
from tumsam.networks.nnunet.predict import Nnunet
from tumsam.progress import silent
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.chest import prepare_chest

CPU = choose_hardware("cpu", full_precision=True)
CORE = (slice(2, -2),) * 3  # nnU-Net sums its tiles in half precision, which loses the image's edges
BRATS = {"background": 0, "necrosis": 1, "edema": 2, "enhancing tumor": 3}
REGIONS = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": 3}


@pytest.fixture(scope="module")
def brain():
    return prepare_brain(small_brain(spacing=(3.0, 2.5, 2.0))[0], CPU.device, "never")


def ours(folder, brain):
    return Nnunet(catalogue.find("detector", folder), CPU).probability(brain.native, silent)


def stock(folder, values, spacing, folds=("0",), earlier=None):
    """Its labels on the scan's grid, and its logits on its own."""
    predictor = nnUNetPredictor(device=CPU.device, perform_everything_on_device=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(folder), folds)
    predict, seen = predictor.predict_logits_from_preprocessed_data, []
    predictor.predict_logits_from_preprocessed_data = lambda data: seen.append(predict(data)) or seen[0].clone()
    labels = predictor.predict_single_npy_array(values[None].copy(), {"spacing": list(spacing)}, earlier)
    return labels, seen[0].float().permute(0, *np.add(predictor.plans_manager.transpose_backward, 1))


COARSE = configuration(spacing=(3.0, 3.0, 3.0))
OWN = {"3d_fullres": COARSE}


@pytest.mark.parametrize(
    ("model", "lesion"),
    [
        ({}, [1]),
        ({"folds": ("all",)}, [1]),
        ({"folds": ("0", "3")}, [1]),
        ({"name": "2d", "configurations": {"2d": configuration(2, (4.0, 4.0))}}, [1]),
        ({"transpose_forward": [2, 0, 1], "transpose_backward": [1, 2, 0]}, [1]),
        ({"configurations": {"3d_fullres": COARSE | {"use_mask_for_norm": [False], "patch_size": [32] * 3}}}, [1]),
        ({"labels": BRATS}, [1, 3]),
        ({"labels": REGIONS}, [1, 2]),
    ],
    ids=["plain", "fold_all", "two folds", "2-D", "transposed", "padded", "labels", "regions"],
)
def test_probabilities_equal_those_of_nnunets_own_predictor(tmp_path, brain, model, lesion):
    folder = save_nnunet(tmp_path, **{"configurations": OWN} | model)
    _, logits = stock(folder, brain.native.values, brain.native.spacing_mm, model.get("folds", ("0",)))
    regions = model.get("labels") is REGIONS
    expected = logits[lesion].amax(0).sigmoid() if regions else logits.softmax(0)[lesion].sum(0)
    assert expected.std() > 0.01
    assert np.abs(ours(folder, brain) - expected.numpy())[CORE].max() < 2e-3


def test_a_cascade_runs_its_first_stage(tmp_path, brain):
    own = configuration(spacing=brain.native.spacing_mm, previous_stage="3d_lowres", use_mask_for_norm=[False])
    both = {"3d_lowres": configuration(spacing=(4.0, 4.0, 4.0)), "3d_cascade_fullres": own}
    second = save_nnunet(tmp_path, "3d_cascade_fullres", both)
    with pytest.raises(TumSamError, match=r"cascade.*3d_lowres"):
        ours(second, brain)
    first = save_nnunet(tmp_path, "3d_lowres", both)
    # A coarse label near a tie may go either way, so this is stock's second stage on our first.
    spacing = brain.native.spacing_mm
    odds = torch.logit(torch.from_numpy(ours(first, brain))).numpy()
    labels = resize(odds, brain.native.shape, order=1, mode="edge", anti_aliasing=False) > 0
    assert 0.02 < labels.mean() < 0.98
    _, logits = stock(second, brain.native.values, spacing, earlier=labels[None].astype(np.int8))
    assert np.abs(ours(second, brain) - logits.softmax(0)[1].numpy())[CORE].mean() < 1e-3


def test_a_model_that_reoriented_its_scans_is_shown_that_orientation(tmp_path, brain):
    folder = save_nnunet(tmp_path, configurations=OWN, image_reader_writer="NibabelIOWithReorient")
    checkpoint = torch.load(path := folder / "fold_0/checkpoint_final.pth", weights_only=False)
    torch.save(checkpoint | {"inference_allowed_mirroring_axes": None}, path)
    _, logits = stock(folder, brain.native.values[:, ::-1, ::-1], brain.native.spacing_mm)
    assert np.abs(ours(folder, brain) - logits.softmax(0)[1].numpy()[:, ::-1, ::-1])[CORE].max() < 2e-3


def test_plans_in_the_older_format_give_the_same_result(tmp_path, brain):
    def to_old(plans):
        own = plans["configurations"]["3d_fullres"]
        shape = own.pop("architecture")["arch_kwargs"]
        own.update(UNet_class_name="PlainConvUNet", UNet_base_num_features=4, unet_max_num_features=8)
        own.update(n_conv_per_stage_encoder=[1, 1], n_conv_per_stage_decoder=[1], num_pool_per_axis=[1, 1, 1])
        own.update(pool_op_kernel_sizes=shape["strides"], conv_kernel_sizes=shape["kernel_sizes"])

    expected = ours(folder := save_nnunet(tmp_path, configurations=OWN), brain)
    edit_json(folder / "plans.json", to_old)
    assert np.array_equal(ours(tmp_path, brain), expected)  # and the folder above it is understood


def load(folder, **options):
    return load_nnunet(replace(catalogue.find("detector", folder), **options))


def test_the_fold_or_checkpoint_that_is_given_is_the_one_that_runs(tmp_path):
    folder = save_nnunet(tmp_path, folds=("0", "3"))
    shutil.copy(folder / "fold_0/checkpoint_final.pth", folder / "fold_0/checkpoint_best.pth")
    for given, read in (("fold_3", "fold_3/checkpoint_final.pth"), ("fold_0/checkpoint_best.pth",) * 2):
        assert set(load(folder / given)[1]) == {"plans.json", "dataset.json", read}


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class Action:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = save_nnunet(tmp_path)
    torch.save({"network_weights": Action()}, folder / "fold_0/checkpoint_final.pth")
    with pytest.raises(TumSamError, match=r"only by running code \(\w+.mkdir\)"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dynamic_network_architectures.architectures.unet.PlainConvUNet", "my.Net", "needs my.Net"),
        ("torch.nn.LeakyReLU", "builtins.print", "needs builtins.print"),
        ("DefaultPreprocessor", "MyPreprocessor", "needs MyPreprocessor"),
        ("resample_data_or_seg_to_shape", "deepcopy", "needs deepcopy"),
        ("ZScoreNormalization", "CTNormalization", "Use an MRI model"),
        ("[4, 8]", "[4, 16]", "not a usable nnU-Net v2 model"),
        ("{", "", "not a usable nnU-Net v2 model"),
    ],
)
def test_unusable_plans_are_named(tmp_path, old, new, message):
    plans = save_nnunet(tmp_path) / "plans.json"
    plans.write_text(plans.read_text().replace(old, new))
    with pytest.raises(TumSamError, match=message):
        load(plans.parent)


def test_a_custom_trainer_is_named_and_can_be_vouched_for(tmp_path):
    assert len(load(save_nnunet(tmp_path / "own", trainer="nnUNetTrainer_250epochs"))[0]) == 1
    folder = save_nnunet(tmp_path, trainer="HospitalTrainer")
    with pytest.raises(TumSamError, match=r"HospitalTrainer.*plain_trainer"):
        load(folder)
    assert set(load(folder, plain_trainer=True)[1]) == {"plans.json", "dataset.json", "fold_0/checkpoint_final.pth"}


def test_a_model_for_several_sequences_or_without_weights_is_refused(tmp_path):
    folder = save_nnunet(tmp_path)
    (folder / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T1c", "1": "FLAIR"}}))
    with pytest.raises(TumSamError, match=r"needs 2 images \(T1c, FLAIR\)"):
        load(folder)
    (folder / "fold_0/checkpoint_final.pth").unlink()
    with pytest.raises(TumSamError, match="weights are missing"):
        load(folder)


def test_labels_of_unknown_meaning_are_asked_for():
    labels = LabelManager({"background": 0, "a": 1, "b": 2}, None)
    with pytest.raises(
        TumSamError, match=r"It has a: 1; b: 2. Say which labels count with the setting `detector_labels`"
    ):
        lesion_channels(labels, (), "model")
    with pytest.raises(TumSamError, match="detector_labels"):
        lesion_channels(labels, (2, 7), "model")
    assert lesion_channels(labels, (2,), "model") == [2]


def test_a_ct_model_trained_on_scans_scaled_to_one_is_given_that_scale(tmp_path):
    chest, probabilities = prepare_chest(generate_chest()[0], CPU.device), []
    own = configuration(spacing=(6.0,) * 3, normalization_schemes=["CTNormalization"], use_mask_for_norm=[False])
    for numbers in ((-900, 200, -300, 400), (0.05, 0.6, 0.35, 0.2)):
        window = {"0": dict(zip(("percentile_00_5", "percentile_99_5", "mean", "std"), numbers, strict=True))}
        plans = {"configurations": {"3d_fullres": own}, "foreground_intensity_properties_per_channel": window}
        entry = catalogue.find("detector", save_nnunet(tmp_path / str(len(probabilities)), **plans))
        probabilities.append(Nnunet(replace(entry, scan_kind="lung-ct"), CPU).probability(chest.native, silent))
    assert np.ptp(probabilities[0]) > 0.1
    assert np.allclose(*probabilities, atol=1e-3)
