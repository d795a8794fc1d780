from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from shapes import make_asymmetric_mesh, make_scan_pair

import pcreg
from pcreg.cache import LruCache
from pcreg.features import extraction


@pytest.fixture(scope="module")
def scans():
    pairs = [make_scan_pair(make_asymmetric_mesh(0), seed, cut=True) for seed in range(4)]
    return [source for source, _, _ in pairs], pairs[0][1]


@pytest.fixture
def pyramid_calls(monkeypatch):
    """The cloud and the voxel size of every feature extraction."""
    calls, build_pyramid = [], extraction.build_pyramid

    def record_call(cloud, voxel_size, *arguments, **keywords):
        calls.append((cloud.tobytes(), voxel_size))
        return build_pyramid(cloud, voxel_size, *arguments, **keywords)

    monkeypatch.setattr(extraction, "build_pyramid", record_call)
    return calls


def test_shared_reference_is_described_once_with_unchanged_results(scans, pyramid_calls):
    sources, reference = scans
    expected = [pcreg.align(source, reference).transform for source in sources]
    prepared = pcreg.prepare_scan(reference)
    pyramid_calls.clear()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda source: pcreg.align(source, prepared).transform, sources))
    assert np.array_equal(results, expected)
    assert len(set(pyramid_calls)) == len(pyramid_calls) > len(sources)


def test_features_are_reused_in_either_role(pyramid_calls):
    whole, points, _ = make_scan_pair(make_asymmetric_mesh(0))
    part = points[points[:, 0] > 0.15]  # small enough that the pair's normalization depends on the roles
    expected = pcreg.align(whole, part).transform
    first, second = map(pcreg.prepare_scan, (part, whole))
    pcreg.align(first, second)
    pyramid_calls.clear()
    assert np.array_equal(pcreg.align(second, first).transform, expected)
    assert pyramid_calls == []


@pytest.mark.parametrize(
    "options", [{"seed": 3}, {"points": 500}, {"sampling": "stride"}, {"region": [-9, -9, -9, 9, 9, 9]}]
)
def test_cached_data_does_not_affect_call_with_other_options(scans, options):
    arrays = scans[0][0], scans[1]
    prepared = [pcreg.prepare_scan(array) for array in arrays]
    pcreg.align(*prepared)
    assert np.array_equal(pcreg.align(*prepared, **options).transform, pcreg.align(*arrays, **options).transform)


def test_prepared_region_survives_another_seed_and_intersects_another_region(scans):
    source, reference = scans[1], scans[0][0]
    prepared = pcreg.prepare_scan(source, region=[-9, -9, -0.1, 9, 9, 9])
    for options, region in [
        ({"seed": 1}, [-9, -9, -0.1, 9, 9, 9]),
        ({"region": [-9, -9, -9, 0.3, 9, 9]}, [-9, -9, -0.1, 0.3, 9, 9]),
    ]:
        expected = pcreg.align(source, reference, **options | {"region": region})
        assert np.array_equal(pcreg.align(prepared, reference, **options).transform, expected.transform)


@pytest.mark.parametrize(("region", "cause"), [([0, 1, 2], "six numbers"), ([0, 1, 0, 1, 0, 1], "ymin 1, not below")])
def test_prepare_scan_validates_region(scans, region, cause):
    with pytest.raises(pcreg.OptionError, match=cause):
        pcreg.prepare_scan(scans[1], region=region)


def test_deviation_accepts_prepared_scans(scans):
    arrays = scans[0][0], scans[1]
    prepared = [pcreg.prepare_scan(array) for array in arrays]
    result = pcreg.align(*prepared)
    assert pcreg.deviation(*prepared, result).to_dict() == pcreg.deviation(*arrays, result).to_dict()


def test_cache_evicts_least_recently_used_entry():
    cache, computed_keys = LruCache(2), []
    for key in "abacab":
        assert cache.get(key, lambda key=key: computed_keys.append(key) or key.upper()) == key.upper()
    assert (computed_keys, len(cache)) == (list("abcb"), 2)
