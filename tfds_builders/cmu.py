from hmp_jax._internal.storage import PathLike, get_cache_directory
from hmp_jax.data import cmu_download
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData
from hmp_jax.data.expmap import ExpectedFile, make_file_pattern, read_benchmark
from hmp_jax.motion.skeleton import load_benchmark_skeleton

EXPECTED = {name: ExpectedFile(*name.split("/")[:2]) for name in cmu_download.read_pinned_hashes()}
DESCRIPTION = Description(
    "cmu",
    load_benchmark_skeleton("cmu"),
    fps=60.0,
    label_fps=25.0,
    horizons_ms=(80, 160, 320, 400, 560, 1000),
    actions=tuple(sorted({file.action for file in EXPECTED.values()})),
    note="Lengths are the literature's nominal mm, about 1.24 times the physical ones.",
)


class Cmu(MotionBuilder):
    """The eight-action CMU Mocap prediction benchmark.

    From mocap.cs.cmu.edu, created with funding from NSF EIA-0196217.
    """

    FILES = make_file_pattern(EXPECTED)
    OPTIONS = {"allow_partial": False, "odd_rows": False}

    def fetch(self) -> PathLike:
        directory = get_cache_directory() / "cmu_mocap"
        cmu_download.download_files(directory, cmu_download.URL, cmu_download.read_pinned_hashes())
        return directory

    def read(self) -> MotionData:
        return read_benchmark(self.source, DESCRIPTION, EXPECTED, **self.options)
