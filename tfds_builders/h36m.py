from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData
from hmp_jax.data.expmap import ExpectedFile, make_file_pattern, read_benchmark
from hmp_jax.motion.skeleton import load_benchmark_skeleton

ACTIONS = (
    "walking", "eating", "smoking", "discussion", "directions", "greeting", "phoning", "posing",
    "purchases", "sitting", "sittingdown", "takingphoto", "waiting", "walkingdog",
    "walkingtogether",
)  # fmt: skip
SUBJECTS = {"train": ("S1", "S6", "S7", "S8", "S9"), "validation": ("S11",), "test": ("S5",)}
EXPECTED = {
    f"{subject}/{action}_{number}.txt": ExpectedFile(split, action, subject)
    for split, subjects in SUBJECTS.items()
    for subject in subjects
    for action in ACTIONS
    for number in (1, 2)
}
DESCRIPTION = Description(
    "h36m",
    load_benchmark_skeleton("h36m"),
    fps=25.0,
    horizons_ms=(80, 160, 320, 400, 560, 1000),
    actions=ACTIONS,
)


class H36m(MotionBuilder):
    """Human3.6M (Ionescu et al., 2014), from its exponential-map release."""

    FILES = make_file_pattern(EXPECTED)
    OPTIONS = {"allow_partial": False, "odd_rows": False}
    INSTRUCTIONS = (
        "Human3.6M is licensed: register at http://vision.imar.ro/human3.6m and get its "
        "exponential-map release, h3.6m.zip, with files such as S1/walking_1.txt."
    )

    def read(self) -> MotionData:
        return read_benchmark(self.source, DESCRIPTION, EXPECTED, **self.options)
