import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import make_asymmetric_mesh

from pcreg.geometry import mesh_distance
from pcreg.geometry.mesh_distance import MeshBvh
from pcreg.simulator.shapes import concatenate_meshes, make_box, make_sphere


def compute_brute_force_distances(corners, query):
    """To every one of the (m, 3, 3) triangles: to its plane by least squares, or else to an edge."""
    edges = (corners[:, 1:] - corners[:, :1]).mT
    barycentric = np.matvec(np.linalg.pinv(edges), query - corners[:, 0])
    inside = (barycentric >= 0).all(1) & (barycentric.sum(1) <= 1)
    to_plane = np.linalg.norm(corners[:, 0] + np.matvec(edges, barycentric) - query, axis=1)
    sides = np.roll(corners, 1, axis=1) - corners
    along = (np.vecdot(query - corners, sides) / np.vecdot(sides, sides)).clip(0, 1)
    return np.where(inside, to_plane, np.linalg.norm(corners + along[..., None] * sides - query, axis=2).min(1))


@given(st.integers(0, 10_000), st.integers(1, 150), st.sampled_from([0, 5e6]))
def test_triangles_of_any_size_and_shape_give_the_true_distance(seed, count, origin):
    rng = np.random.default_rng(seed)
    corners = rng.normal(size=(count, 1, 3)) + rng.normal(size=(count, 3, 3)) * 10 ** rng.uniform(-3, 1, (count, 3, 1))
    queries = rng.normal(size=(12, 3)) * 10 ** rng.uniform(-1, 2, (12, 1))
    bvh = MeshBvh(corners.reshape(-1, 3) + origin, np.arange(3 * count).reshape(-1, 3))
    closest = bvh.query_closest_points(queries + origin)
    expected = np.array([compute_brute_force_distances(corners, query) for query in queries])
    assert np.allclose(closest.distances, expected.min(1), rtol=1e-6, atol=1e-8)
    assert np.allclose(expected[np.arange(12), closest.faces], closest.distances, atol=1e-8)
    assert np.allclose(np.linalg.norm(closest.points - origin - queries, axis=1), closest.distances, atol=1e-8)


def test_large_face_is_found_among_nearer_centroids():
    plate, detailed_mesh = make_box(100, 100, 1), make_asymmetric_mesh(0)
    top = plate.vertices[:, 2].max()
    detailed_mesh = detailed_mesh._replace(vertices=detailed_mesh.vertices + np.array([20, 10, top + 2]))
    closest = MeshBvh(*concatenate_meshes([plate, detailed_mesh])).query_closest_points(np.array([[20, 10, top + 0.3]]))
    assert np.allclose(closest.points, [20, 10, top])
    assert np.allclose(np.abs(closest.normals), [0, 0, 1])


def test_normals_give_the_side_at_a_sharp_edge():
    wedge = np.array([[0, -1, 0], [0, 1, 0], [1, 0, 0.1], [1, 0, -0.1]])
    bvh = MeshBvh(wedge, np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]))
    angles = np.linspace(-1.4, 1.4, 30)
    outside = np.column_stack([-np.cos(angles), angles / 2, np.sin(angles)])
    closest = bvh.query_closest_points(outside)
    assert (np.vecdot(outside - closest.points, closest.normals) > 0).all()


def test_max_distance_and_queries_equidistant_from_all_faces(monkeypatch):
    monkeypatch.setattr(mesh_distance, "MAX_TRAVERSAL_BATCH", 50)
    vertices, triangles = make_sphere(12).normalize()
    center = (vertices.min(0) + vertices.max(0)) / 2
    bvh, queries = MeshBvh(vertices, triangles), np.array([center, vertices[20] + 0.01])
    assert bvh.query_closest_points(queries).distances[0] == pytest.approx(
        np.linalg.norm(vertices[0] - center), rel=0.05
    )
    assert np.isfinite(bvh.query_closest_points(queries, 0.1).distances).tolist() == [False, True]


def test_a_mesh_without_area_is_refused():
    with pytest.raises(ValueError, match="no area"):
        MeshBvh(np.arange(9.0).reshape(3, 3), np.array([[0, 1, 2], [0, 0, 1]]))
