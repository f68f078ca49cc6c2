"""The settings of a run, in sections. Their default values are in `configs/`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.envs.registry import HAND, PUCK_TASKS, ObservationType, get_task_spec
from rce_vision.envs.spec import IMAGE_SIZES, MAX_EPISODE_STEPS, EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.envs.views import FIXED_CAMERA, WRIST_CAMERA, GoalMarker, Rendering, Viewpoint
from rce_vision.settings.algorithms import ALGORITHMS, is_privileged, requires_demonstrations
from rce_vision.settings.encoders import ENCODERS
from rce_vision.settings.parsing import parse_mapping, parse_names, parse_none
from rce_vision.utils.imports import contains_string, is_code_reference
from rce_vision.utils.seeding import SEEDS


def _unwrap_single_path(paths: Path | tuple[Path, ...]) -> Path | tuple[Path, ...]:
    return paths[0] if isinstance(paths, tuple) and len(paths) == 1 else paths


Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Names = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(parse_names)]
Options = Annotated[dict[str, JsonValue], BeforeValidator(parse_mapping)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Paths = Annotated[
    AbsolutePath | Annotated[tuple[AbsolutePath, ...], Field(min_length=1)],
    AfterValidator(_unwrap_single_path),
]
ExampleSetName = Literal["examples", "failures"]


class Section(pydantic.BaseModel):
    """Related settings. The first line of a subclass's docstring is its title in `--help`."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)


class EnvironmentConfig(Section):
    """Environment"""

    task: str
    """The task to learn: a registered name, a Gymnasium id or module:function."""
    observation_type: ObservationType
    """Whether the policy learns from images or from the state vector."""
    env_kwargs: Options
    """Keyword arguments for the environment, such as '{width: 64, height: 64}'."""
    action_repeat: Annotated[int, Field(ge=1, le=1000)]
    """Steps of an external environment for which each action is repeated."""
    cameras: Names | None
    """Cameras to use: pixels,wrist for a built-in task; by default, all of an external one's."""
    proprioception: Names | None
    """Vectors to observe: hand for a built-in task, or keys of a dict observation."""
    episode_steps: Annotated[int, Field(ge=1, le=MAX_EPISODE_STEPS)] | None
    """Episode length of an external environment, in agent steps; by default, its time limit."""
    rendering: Rendering
    """Stock renders the full meshes, shadows and reflections, as Meta-World does."""
    goal_marker: GoalMarker
    """Shows the goal in 15 Meta-World tasks. The sphere can hide the object; the ring does not."""
    viewpoint: Viewpoint
    """Pose of a built-in task's fixed camera: its own, facing the robot, or the published one."""
    perturbations: Annotated[
        Names | None,
        Field(description=f"Visual changes to a built-in task: {', '.join(PERTURBATIONS)}."),
    ]


class ExamplesConfig(CorruptionConfig, Section):
    """Success examples"""

    examples: Paths | None
    """Images, a video or a .npy file; states as .npy or .npz. Built-in tasks generate their own."""
    failures: Paths | None
    """Observations in which the task is not solved, such as near misses, in the same formats."""
    failure_weight: NonNegative
    """Weight of the loss on the failures, relative to that on the examples."""
    example_count: Count
    """Number of examples to generate when none are given."""
    stages: AbsolutePath | None
    """A directory with one example set for each stage on the way to success, in order of name."""
    stage_examples: Annotated[int, Field(ge=0, le=1000)]
    """State and Meta-World tasks: number of examples to generate for each of two stages."""
    held_out_share: Annotated[float, Field(ge=0, le=0.5)]
    """Fraction of the examples that is used for validation and never trained on."""

    def get_paths(self, name: ExampleSetName) -> tuple[Path, ...]:
        """Return the zero or more paths of the setting `name`."""
        paths = getattr(self, name)
        return (paths,) if isinstance(paths, Path) else paths or ()


class FineTuningConfig(Section):
    """Fine-tuning"""

    init_from: AbsolutePath | None
    """A run whose weights this one starts from, and whose settings become the defaults."""
    reuse_replay: bool | None
    """Start with that run's replay too; by default, if the environment settings are unchanged."""


class DatasetConfig(Section):
    """Logged data"""

    dataset: AbsolutePath | None
    """A Minari or LeRobot dataset of logged episodes. Its rewards are never read."""
    dataset_keys: Annotated[dict[str, str], BeforeValidator(parse_mapping)]
    """Dataset field of each sensor or of action, such as '{wrist: observation.images.hand}'."""
    offline: bool
    """Learn from the dataset alone, one update in each step. The task, if any, only evaluates."""
    dataset_share: Annotated[float, Field(gt=0, lt=1)]
    """Fraction of each batch that is sampled from the dataset, unless offline."""
    cloning_weight: NonNegative
    """Weight of the actor's squared error from the dataset's actions; 0 is off."""
    advantage_temperature: Positive | None
    """The lower, the more that cloning favors actions of high advantage; none is uniform."""


class NetworkConfig(Section):
    """Network

    Checkpoints store this section, from which they rebuild the policy.
    """

    image_size: Annotated[int, Field(ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])]
    """Height and width of an image, in pixels."""
    encoder: Annotated[
        str, Field(description=f"The image encoder: {', '.join(ENCODERS)} or module:Class.")
    ]
    encoder_options: Options = {}
    """Keyword arguments for the encoder, such as '{weights: timm/resnet18.a1_in1k}'."""
    channels: Annotated[int, Field(ge=1, le=256)]
    """Channels in each of the encoder's convolutions."""
    feature_size: Width
    """Length of the encoder's output."""
    hidden_size: Width
    """Width of the two hidden layers in the actor and in each critic."""
    actor: Literal["deterministic", "gaussian"]
    """A deterministic actor with added noise, or a tanh-Gaussian actor."""
    frame_stack: Annotated[int, Field(ge=1, le=4)] = 1
    """Consecutive observations that the policy receives. Use 2 where it needs velocities."""


class ObjectiveConfig(Section):
    """Objective"""

    algo: Annotated[
        str, Field(description=f"The algorithm: {', '.join(ALGORITHMS)} or module:Class.")
    ]
    algo_options: Options
    """Keyword arguments for a custom objective, such as '{margin: 0.5}'."""
    gamma: Annotated[float, Field(gt=0, lt=1)]
    """Discount factor for each agent step."""
    n_step: Count
    """Targets bootstrap after 1 step and after this many steps."""
    n_step_mix: Literal["sampled", "averaged", "fixed"]
    """Sample one of the two horizons, average their probabilities, or always use n_step."""
    max_odds: Positive | None
    """Upper bound on RCE's odds, on examples and in targets; none for no bound."""
    most_doubted: Annotated[float, Field(ge=0, le=0.5)]
    """Maximum fraction of a batch's examples that RCE excludes as outliers."""
    critic_reduction: Literal["min", "max"]
    """How the twin critics are combined. The RCE authors use max for bin picking."""
    actor_maximises: Literal["logit", "probability"]
    """Which form of RCE's critic output the actor maximizes."""
    actor_penalty: NonNegative
    """Weight of the squared pre-tanh action, or of the log-probability for a Gaussian actor."""
    value_weight: Positive
    """Baselines: weight of Q, divided by its standard deviation, in the actor's loss."""
    discriminator_weight: Positive
    """Learned rewards: weight of the discriminator's loss relative to the critic's."""
    freeze_after: Count
    """Frozen rewards: steps after random_steps for which the discriminator is trained."""


class RewardShapingConfig(Section):
    """Reward shaping"""

    nearness: NonNegative
    """Weight of the density reward on the state vector; 0 is the paper's method."""
    nearness_focus: Fraction
    """Fraction of that weight given to the dimensions that random actions never match."""
    nearest_share: Annotated[float, Field(ge=0, le=0.5)]
    """Fraction of each batch sampled from the 16 episodes with the highest density reward."""
    camera_reward: NonNegative
    """Weight of the reward from one success discriminator for each camera; 0 is off."""
    keypoint_reward: NonNegative
    """Weight of the reward for keypoints that resemble the examples'; 0 is off."""


class ExplorationConfig(Section):
    """Exploration"""

    steps: Count
    """Length of the run in agent steps, which are calls to `env.step`."""
    envs: Annotated[int, Field(ge=1, le=64)]
    """Number of parallel environments."""
    random_steps: Annotated[int, Field(ge=0)]
    """Steps before the first update. Their actions are random, except with init_from."""
    noise_start: NonNegative
    """Standard deviation of the exploration noise at the start."""
    noise_end: NonNegative
    """Standard deviation of the exploration noise over the last 40 percent of the run."""
    noise_correlation: Annotated[float, Field(ge=0, lt=1)]
    """Correlation of the exploration noise between consecutive steps."""


class OptimizationConfig(Section):
    """Optimization"""

    updates_per_step: Positive
    """Gradient updates for each agent step."""
    warm_up_steps: Annotated[int, Field(ge=0)]
    """Until this step, updates are half as frequent and n_step is doubled."""
    batch_size: Width
    """Transitions in an update."""
    example_batch_size: Width
    """Examples in an update."""
    replay_size: Annotated[int, Field(ge=100)]
    """Capacity of the replay buffer, in observations."""
    optimiser: Literal["soap", "adam"]
    """SOAP is Adam in the eigenbasis of the gradient covariance. It needs fewer updates."""
    learning_rate: Positive
    """The optimizer's initial learning rate."""
    final_learning_rate_scale: Fraction
    """The learning rate decays to this fraction of itself over the second half of the run."""
    tau: Rate
    """Polyak averaging rate of the target critic."""
    policy_average_rate: Rate
    """Rate of the exponential moving average of the policy, which is evaluated and saved."""


class AugmentationConfig(Section):
    """Augmentation"""

    shift: Annotated[int, Field(ge=0, le=16)]
    """Maximum random shift of an image, in pixels."""
    roughen: bool | None
    """Degrade images with random blur, noise and JPEG; by default, unless examples are rendered."""
    colour_jitter: Fraction
    """Strength of random brightness, contrast and saturation; 0 is off."""
    affine_jitter: Annotated[float, Field(ge=0, le=0.5)]
    """Strength of random zoom (as a fraction) and rotation (in radians); 0 is off."""
    distillation_updates: Annotated[int, Field(ge=0)]
    """Updates after training that make the policy ignore lighting and textures; 0 is off."""


class EvaluationConfig(Section):
    """Evaluation"""

    eval_every: Count
    """Steps between evaluations. Each one also saves the policy."""
    eval_episodes: Count
    """Episodes in an evaluation during the run."""
    final_eval_episodes: Count
    """Episodes in the evaluation of the final policy."""


class RuntimeConfig(Section):
    """Runtime"""

    seed: Annotated[int, Field(ge=SEEDS[0], le=SEEDS[-1])]
    """Seeds every random stream."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    """Device for updates: auto, cpu, cuda or cuda:N."""
    precision: Literal["auto", "float32", "mixed"]
    """Mixed runs the actor and critics in bfloat16. Auto selects it on a GPU that supports it."""
    threads: Annotated[int, Field(ge=1, le=256)]
    """CPU threads inside an update. Only networks far larger than the default gain from more."""
    workers: Annotated[int, Field(ge=0)] | Literal["auto"]
    """Processes that step environments and generate examples; 0 for none. It changes no result."""


SECTIONS: tuple[type[Section], ...] = (
    EnvironmentConfig,
    ExamplesConfig,
    FineTuningConfig,
    DatasetConfig,
    NetworkConfig,
    ObjectiveConfig,
    RewardShapingConfig,
    ExplorationConfig,
    OptimizationConfig,
    AugmentationConfig,
    EvaluationConfig,
    RuntimeConfig,
)

NO_ENV_TASK = "offline"
"""The `task` of a run that has a dataset and no environment."""

CODE_SETTINGS = ("task", "algo", "encoder")
"""Settings whose value can be a code reference."""

PIXEL_SETTINGS = frozenset(AugmentationConfig.model_fields) | {
    *("image_size", "encoder", "encoder_options", "channels", "feature_size", "cameras"),
    *(
        "unreachable_share",
        "left_share",
        "goal_marker",
        "viewpoint",
        "camera_reward",
        "perturbations",
    ),
    "keypoint_reward",
}
"""Settings that have no effect when `observation_type` is state."""


class Config(
    RuntimeConfig,
    EvaluationConfig,
    AugmentationConfig,
    OptimizationConfig,
    ExplorationConfig,
    RewardShapingConfig,
    ObjectiveConfig,
    NetworkConfig,
    DatasetConfig,
    FineTuningConfig,
    ExamplesConfig,
    EnvironmentConfig,
):
    """All sections in one flat namespace, as flags and YAML keys name them."""

    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)

    @property
    def env_spec(self) -> EnvSpec:
        fields = {name: getattr(self, name) for name in EnvironmentConfig.model_fields}
        return EnvSpec(image_size=self.image_size, **fields)

    @property
    def has_env(self) -> bool:
        return self.task != NO_ENV_TASK

    @property
    def dataset_batch_size(self) -> int:
        """The number of rows at the start of each batch that are from the dataset."""
        if self.offline:
            return self.batch_size
        return math.ceil(self.dataset_share * self.batch_size) if self.dataset else 0

    def get_untrusted_settings(self) -> list[str]:
        """Return the settings that a stored copy of this config must not supply by itself."""
        names = [name for name in CODE_SETTINGS if is_code_reference(getattr(self, name))]
        names += ["env_kwargs"] * contains_string(self.env_kwargs)
        return names + ["dataset"] * bool(self.dataset)

    def count_updates(self, step: int) -> int:
        """Return the number of updates that a run has made by `step`."""
        if self.offline:
            return step
        warmup_steps = max(0, min(step, self.warm_up_steps) - self.random_steps)
        return int((step - self.random_steps - warmup_steps / 2) * self.updates_per_step)

    @pydantic.field_validator(
        *("max_odds", "examples", "cameras", "proprioception", "perturbations"),
        *("episode_steps", "roughen", "left_share"),
        *("failures", "stages", "init_from", "reuse_replay", "dataset", "advantage_temperature"),
        mode="before",
    )
    @classmethod
    def _parse_none(cls, value: Any) -> Any:
        return parse_none(value)

    @pydantic.model_validator(mode="after")
    def _validate_for_task(self) -> Self:
        task, is_state = get_task_spec(self.task), self.observation_type == "state"
        self.env_spec.validate_scene_settings()
        if task.generates_examples:
            if self.observation_type != task.observation_type:
                raise ValueError(f"the observation_type of {self.task} is {task.observation_type}")
            if self.episode_steps:
                raise ValueError(f"{self.task} has its own episode length; change it in env_kwargs")
            if not is_state and self.cameras not in (None, (FIXED_CAMERA, WRIST_CAMERA)):
                raise ValueError(
                    f"{self.task} has its own camera; leave cameras unset, or set it to "
                    f"{FIXED_CAMERA},{WRIST_CAMERA} to add the wrist camera"
                )
            if self.action_repeat != 1:
                raise ValueError(f"{self.task} is built in; set its action_repeat in env_kwargs")
            if is_state and self.proprioception:
                raise ValueError(
                    f"proprioception is for pixels, and {self.task} is learned from state"
                )
            if self.proprioception not in (None, (HAND,)):
                raise ValueError(f"the only proprioception of {self.task} is {HAND}")
        for name in (
            *("cameras", "roughen", "camera_reward"),
            *("colour_jitter", "affine_jitter", "distillation_updates"),
        ):
            if is_state and getattr(self, name):
                raise ValueError(f"{name} is for pixels, and {self.task} is learned from state")
        if self.keypoint_reward and (is_state or self.encoder != "keypoints"):
            raise ValueError("keypoint_reward needs images and the keypoints encoder; set it to 0")
        if self.nearness and not (is_state or self.proprioception):
            raise ValueError("nearness needs a state vector: a task from state, or proprioception")
        if self.stage_examples and (self.stages or not task.generates_examples):
            raise ValueError("stage_examples needs a built-in task, and no stages directory")
        stage_reward = "nearness" if is_state else "keypoint_reward"
        for name in ("stages", "stage_examples"):
            if getattr(self, name) and not getattr(self, stage_reward):
                raise ValueError(f"{name} needs {stage_reward} above 0")
        self.validate_for_task(self.task)
        return self

    @pydantic.model_validator(mode="after")
    def _validate_for_algorithm(self) -> Self:
        if algorithm := ALGORITHMS.get(self.algo):
            task = get_task_spec(self.task)
            if self.batch_size < algorithm.min_batch_size:
                raise ValueError(
                    f"{self.algo} needs a batch_size of {algorithm.min_batch_size} or more"
                )
            if algorithm.requires_expert and not task.has_expert:
                raise ValueError(f"{self.algo} needs the expert of: {', '.join(PUCK_TASKS)}")
            if algorithm.is_privileged and not task.generates_examples:
                raise ValueError(f"{self.algo} needs a built-in task")
            if algorithm.is_privileged and self.reuse_replay:
                raise ValueError(f"{self.algo} needs its own labels, so it cannot reuse_replay")
        if self.reuse_replay and not self.init_from:
            raise ValueError("reuse_replay needs init_from")
        return self

    @pydantic.model_validator(mode="after")
    def _validate_for_dataset(self) -> Self:
        if not (self.offline or self.has_env):
            raise ValueError("offline=false needs an environment; give one with --task or --env")
        if not self.dataset and (self.offline or self.dataset_keys):
            raise ValueError(f"{'offline' if self.offline else 'dataset_keys'} needs a dataset")
        if not self.dataset and requires_demonstrations(self.algo):
            raise ValueError(f"{self.algo} needs a dataset of demonstrations")
        if self.dataset and is_privileged(self.algo):
            raise ValueError(f"{self.algo} needs labels from the simulator, which a dataset lacks")
        if self.offline and self.reuse_replay:
            raise ValueError("an offline run learns from its dataset alone, so unset reuse_replay")
        return self
