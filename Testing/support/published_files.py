"""Stand-ins for published models: small networks with seeded weights, in their owners' formats."""

import shutil
from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from monai.networks.nets import BasicUNet

from support.tiny_models import configuration, save_nnunet

SMALL_FRAME = {"frame_voxels": [60, 72, 70], "window_voxels": [32, 48, 48]}
NARROW = (4, 4, 4, 8, 8, 4)


def save_aurora(path, seed=0, inputs=1):
    torch.manual_seed(seed)
    network = BasicUNet(in_channels=inputs, out_channels=2, features=NARROW, dropout=0.1, act="mish")
    torch.save({"epoch": 7, "model_state": torch.nn.DataParallel(network).state_dict()}, path)


def save_hd_bet(path):
    own = configuration(spacing=(4.0, 4.0, 4.0), use_mask_for_norm=[False])
    with TemporaryDirectory() as root:
        labels = {"background": 0, "brain": 1}
        folder = save_nnunet(Path(root), configurations={"3d_fullres": own}, labels=labels, folds=("all",))
        shutil.make_archive(path.with_suffix(""), "zip", folder)


def v1_plans(spacing=(3.0, 3.0, 3.0), flat_first=False, use_mask=True, transpose=(0, 1, 2), sequences=("T1post",)):
    """With the types that nnU-Net v1's planner leaves in them."""
    stage = {
        "batch_size": 2,
        "num_pool_per_axis": [2 - flat_first, 2, 2],
        "patch_size": np.array([16, 16, 16]),
        "current_spacing": np.array(spacing),
        "do_dummy_2D_data_aug": np.False_,
        "pool_op_kernel_sizes": [[2 - flat_first, 2, 2], [2, 2, 2]],
        "conv_kernel_sizes": [[1 if flat_first else 3, 3, 3], [3, 3, 3], [3, 3, 3]],
    }
    return {
        "num_modalities": len(sequences),
        "modalities": dict(enumerate(sequences)),
        "normalization_schemes": OrderedDict({0: "nonCT"}),
        "use_mask_for_norm": OrderedDict({0: use_mask}),
        "dataset_properties": {"intensityproperties": None},
        "num_classes": 1,
        "all_classes": [1],
        "base_num_features": 4,
        "conv_per_stage": 2,
        "keep_only_largest_region": None,
        "min_region_size_per_class": None,
        "transpose_forward": list(np.array(transpose)),
        "transpose_backward": list(np.argsort(transpose)),
        "data_identifier": "nnUNetData_plans_v2.1",
        "preprocessor_name": "GenericPreprocessor",
        # A full-resolution model is the last stage of plans that have two.
        "plans_per_stage": {0: stage | {"current_spacing": np.multiply(spacing, 2)}, 1: stage},
    }
