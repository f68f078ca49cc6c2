"""Scene edits that speed up software rendering and leave the physics unchanged."""

import fast_simplification
import mujoco
import numpy as np

from rce_vision.envs.simulation.backdrop import enable_backdrop

HIDDEN_GROUP = 3  # MuJoCo renders geom groups 0 to 2.
_FACES_PER_MESH = 200
_WELD_DISTANCE = 0.008


def optimize_for_rendering(spec: mujoco.MjSpec) -> None:
    """Render a simplified copy of each detailed mesh, cache the floor, and lower the quality."""
    model = spec.compile()
    for geom in spec.geoms:
        is_visible_mesh = geom.type == mujoco.mjtGeom.mjGEOM_MESH and geom.group < HIDDEN_GROUP
        if is_visible_mesh and model.mesh(geom.meshname).facenum[0] > _FACES_PER_MESH:
            _add_simplified_geom(spec, geom, model)

    enable_backdrop(spec)
    quality = spec.visual.quality
    quality.shadowsize = 0
    quality.offsamples = 4
    quality.numslices, quality.numstacks, quality.numquads = 16, 4, 1


def _add_simplified_geom(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, model: mujoco.MjModel) -> None:
    name = f"coarse_{len(spec.meshes)}"
    vertices, faces = _simplify_mesh(*_get_mesh_in_file_frame(model, model.mesh(geom.meshname).id))
    spec.add_mesh(
        name=name,
        uservert=vertices.ravel(),
        userface=faces.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,  # The copy need not be watertight.
    )
    geom.parent.add_geom(
        type=geom.type,
        meshname=name,
        pos=geom.pos,
        quat=geom.quat,
        rgba=geom.rgba,
        material=geom.material,
        group=geom.group,
        contype=0,
        conaffinity=0,
        mass=0,
    )
    geom.group = HIDDEN_GROUP  # The original stays, for collisions.


def _get_mesh_in_file_frame(model: mujoco.MjModel, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and faces, with the compiler's centering and alignment undone."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[mesh])
    return vertices @ rotation.reshape(3, 3).T + model.mesh_pos[mesh], faces


def _simplify_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Meta-World's meshes are disconnected patches, which separate if simplified before welding.
    _, cell, cell_counts = np.unique(
        np.round(vertices / _WELD_DISTANCE), axis=0, return_inverse=True, return_counts=True
    )
    welded = np.zeros((len(cell_counts), 3))
    np.add.at(welded, cell, vertices / cell_counts[cell, None])
    faces = cell[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    coarse: tuple[np.ndarray, np.ndarray] = fast_simplification.simplify(
        welded, faces, target_count=min(_FACES_PER_MESH, len(faces))
    )
    return coarse
