from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tumsam.grouping import grouped
from tumsam.study.design.items import Item, lesions_across
from tumsam.study.design.plan import plan_reading
from tumsam.study.design.settings import Reader, Source, StudySettings


def plan(design, sources, count, seed=0, own=(), **options):
    names = [f"s{place}" for place in range(sources)]
    reader = Reader("reader", own)
    settings = StudySettings(design, Path(), tuple(Source(name, Path(name)) for name in names), (reader,), **options)
    dice = {name: dict.fromkeys(names, 0.8) for name in names}
    items = [Item(number, "", "", 1, "", names, dice, {}, {}) for number in range(count)]
    return plan_reading(settings, reader, items, seed)


@given(st.integers(3, 7), st.integers(1, 15), st.sampled_from([0, 0.2, 1]), st.integers(0, 2**63 - 1))
def test_pairwise_plans_are_complete_balanced_and_free_of_the_readers_own(sources, count, repeats, seed):
    views = plan("pairwise", sources, count, seed, own=("s1",), repeats=repeats)
    firsts = {(view.item, frozenset(view.sources)): place for place, view in enumerate(views) if not view.repeat}
    assert len(firsts) == sum(not view.repeat for view in views) == count * (sources - 1) * (sources - 2) // 2
    left, right = (Counter(view.sources[side] for view in views) for side in (0, 1))
    assert "s1" not in left + right
    assert all(abs(left[name] - right[name]) <= 1 for name in left + right)
    pairs = Counter(view.sources for view in views)
    assert all(abs(times - pairs[pair[::-1]]) <= 1 for pair, times in pairs.items())
    for place, view in enumerate(views):
        if view.repeat:
            first = firsts[view.item, frozenset(view.sources)]
            assert first < place
            assert views[first].sources == view.sources[::-1]


@given(st.integers(1, 5), st.integers(1, 40), st.integers(0, 2**63 - 1))
def test_each_source_takes_each_place_in_the_order_equally_often(sources, count, seed):
    firsts = grouped((view for view in plan("rating", sources, count, seed) if not view.repeat), lambda view: view.item)
    places = Counter((place, view.sources) for views in firsts.values() for place, view in enumerate(views))
    assert places.total() == sources * count
    assert set(places.values()) <= {count // sources, -(-count // sources)}


def test_the_three_blind_paper_has_1800_trials_with_views_far_apart():
    views = plan("rating", 3, 500)
    assert len(views) == 1800
    assert list(Counter(view.sources for view in views if view.repeat).values()) == [100] * 3
    places = grouped(range(1800), lambda place: views[place].item)
    assert min(later - earlier for own in places.values() for earlier, later in pairwise(own)) > 200
    assert sum(view.repeat for view in views[:1200]) > 50, "repeats must not all wait for the end"


def test_the_seed_alone_decides_the_plan():
    assert plan("pairwise", 4, 9, seed=5) == plan("pairwise", 4, 9, seed=5) != plan("pairwise", 4, 9, seed=5 + 2**40)


def test_lesions_match_by_shared_voxels_not_by_touching():
    rows = {"a": "xx.xx...xx....xx", "b": ".xxx......xx..xx", "c": "x...x..........x"}
    found = lesions_across({name: np.array([[cell == "x" for cell in row]]) for name, row in rows.items()})
    sizes = [{name: contour.count for name, contour in drawings.items()} for drawings in found]
    assert sizes == [{"a": 4, "b": 3, "c": 2}, {"a": 2}, {"b": 2}, {"a": 2, "b": 2, "c": 1}]


@given(st.integers(0, 10**6))
def test_every_voxel_of_every_source_lands_in_one_lesion(seed):
    random = np.random.default_rng(seed)
    masks = {name: random.random((4, 7, 9)) < 0.06 for name in "abc"}
    found, box = lesions_across(masks), (slice(0, 4), slice(0, 7), slice(0, 9))
    for name, mask in masks.items():
        assert np.array_equal(sum(one[name].within(box).astype(int) for one in found if name in one), mask)
