import dataclasses
import re

from hmp_jax._internal.errors import require
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.data.expmap import reject_missing_files
from hmp_jax.data.sources import open_source
from hmp_jax.formats.smpl_pickle import read_people
from hmp_jax.motion.skeleton import load_benchmark_skeleton

_SEQUENCES = {
    "train": {
        "courtyard": "arguing_00 backpack_00 basketball_00 bodyScannerMotions_00 box_00 "
        "capoeira_00 captureSelfies_00 dancing_01 giveDirections_00 golf_00 goodNews_00 jacket_00 "
        "laceShoe_00 rangeOfMotions_00 relaxOnBench_00 relaxOnBench_01 shakeHands_00 "
        "warmWelcome_00",
        "outdoors": "climbing_00 climbing_01 climbing_02 freestyle_00 slalom_00 slalom_01",
    },
    "validation": {
        "courtyard": "basketball_01 dancing_00 drinking_00 hug_00 jumpBench_01 rangeOfMotions_01",
        "downtown": "walkDownhill_00",
        "outdoors": "crosscountry_00 freestyle_01 golf_00 parcours_00 parcours_01",
    },
    "test": {
        "downtown": "arguing_00 bar_00 bus_00 cafe_00 car_00 crossStreets_00 downstairs_00 "
        "enterShop_00 rampAndStairs_00 runForBus_00 runForBus_01 sitOnStairs_00 stairs_00 "
        "upstairs_00 walkBridge_01 walking_00 walkUphill_00 warmWelcome_00 weeklyMarket_00 "
        "windowShopping_00",
        "flat": "guitar_01 packBags_00",
        "office": "phoneCall_00",
        "outdoors": "fencing_01",
    },
}
EXPECTED = [
    f"{split}/{location}_{name}.pkl"
    for split, locations in _SEQUENCES.items()
    for location, names in locations.items()
    for name in names.split()
]
PATTERN = re.compile(r"(?:^|/)(train|validation|test)/([^/]+\.pkl)$", re.IGNORECASE)
DESCRIPTION = Description("3dpw", load_benchmark_skeleton("3dpw"), fps=30.0, actions=("all",))


class Pw3d(MotionBuilder):
    """3D Poses in the Wild (von Marcard et al., 2018). A TFDS name cannot start with a digit."""

    FILES = PATTERN
    OPTIONS = {"allow_partial": False}
    INSTRUCTIONS = (
        "3DPW is licensed: register by accepting its terms at "
        "https://virtualhumans.mpi-inf.mpg.de/3DPW and download sequenceFiles.zip."
    )

    def read(self) -> MotionData:
        expected_splits = dict(name.lower().split("/")[::-1] for name in EXPECTED)
        files: dict[str, dict[str, list[Recording]]] = {split: {} for split in _SEQUENCES}
        with open_source(self.source, PATTERN) as members:
            require(members, f"{self.source} has no 3DPW file, such as {EXPECTED[0]}.")
            paths = ["/".join(PATTERN.findall(member.name)[0]).lower() for member in members]
            missing = tuple(name for name in EXPECTED if name.lower() not in paths)
            reject_missing_files(self.source, missing, **self.options)
            for member, path in zip(members, paths, strict=True):
                split = path.partition("/")[0]
                file = member.name.rpartition("/")[2]
                expected_split = expected_splits.get(file.lower())
                require(paths.count(path) == 1, f"{self.source} has {split}/{file} twice.")
                require(
                    expected_split in (None, split),
                    f"{member.name} belongs to the {expected_split} split.",
                )
                # An unknown name is ignored in a complete split; otherwise it may be a rename.
                if expected_split or any(name.startswith(split) for name in missing):
                    files[split][file] = [
                        Recording(f"{split}/{file}#{person}", positions, subject=str(person))
                        for person, positions in enumerate(read_people(member.name, member.read()))
                    ]
        splits = {
            split: [
                person for file in sorted(recordings_by_file) for person in recordings_by_file[file]
            ]
            for split, recordings_by_file in files.items()
        }
        description = dataclasses.replace(
            DESCRIPTION, missing=missing, incomplete_actions=("all",) if missing else ()
        )
        return MotionData.checked(description, splits)
