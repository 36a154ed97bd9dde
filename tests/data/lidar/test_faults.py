import numpy as np
from scipy.spatial.distance import pdist

from nirvana.study import faults

CLOUDS = np.random.default_rng(0).normal(size=(2, 333, 3)).astype(np.float32)


def test_faults_lose_the_points_that_they_say():
    rng = np.random.default_rng(0)
    assert len(np.unique(faults.dropped_points(CLOUDS, rng)[0], axis=0)) <= 33
    assert 150 < len(np.unique(faults.occlusion(CLOUDS, rng)[0], axis=0)) <= 200


def test_turning_keeps_an_objects_shape_and_height():
    turned = faults.turned(CLOUDS, np.random.default_rng(0))
    assert not np.allclose(turned, CLOUDS)
    np.testing.assert_array_equal(turned[..., 2], CLOUDS[..., 2])
    np.testing.assert_allclose(pdist(turned[0]), pdist(CLOUDS[0]), atol=1e-5)
