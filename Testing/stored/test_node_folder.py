"""A node goes on with the folder that each release since 0.4.0 wrote (see write_samples.py)."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.faults import state_of
from support.hospital import Planning, centre_mm, place_mm, ward_of, write_settings
from support.stand_ins import standing_in
from tumsam.errors import TumSamError
from tumsam.node.settings import read_settings


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("*.zip"))[3:], ids=lambda path: path.stem)
def test_a_node_finishes_what_an_earlier_one_left_and_refuses_a_later_format(sample, tmp_path):
    with zipfile.ZipFile(sample) as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith("node/")])
    stored = read_settings(tmp_path / "node/NODE.toml")
    assert (stored.folder, stored.destinations[0].title) == (tmp_path / "node/work", "PLANNING")
    (planning := Planning()).start()
    settings = write_settings(tmp_path / "node", planning.port, quiet_seconds=0.05, keep_days=36_500)
    with standing_in(), ward_of(settings) as ward:
        ward.settle()
    planning.stop()
    assert [each.PatientID for each in planning.objects] == ["P1", "P2"]
    assert np.allclose(list(map(centre_mm, planning.objects)), [place_mm(1), place_mm(2)], atol=0.1)
    assert [[path.exists() for path in each.returned] for each in ward.folder.drafts()] == [[True], [], []]

    ward.folder.state.write("PRAGMA user_version = 99")
    before = state_of(ward.folder.path)
    with standing_in(), pytest.raises(TumSamError, match="newer TumSam"), ward_of(settings):
        pass
    assert state_of(ward.folder.path) == before
