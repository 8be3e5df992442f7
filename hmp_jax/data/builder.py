"""The base class of the TFDS builders, which store and load complete recordings."""

import abc
import dataclasses
import functools
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow.parquet as pq

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.log_suppression import suppress_output
from hmp_jax._internal.registry import BUILDERS
from hmp_jax._internal.storage import PathLike, lock_directory, to_absolute_path
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.data.sources import compute_build_key, compute_source_digest, open_source

with suppress_output():
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import writer

# Options that are omitted from the build key at these values, at which they have no effect.
_UNHASHED_OPTIONS = {"odd_rows": False, "body_model": ""}


class _ListExampleWriter(writer.ExampleWriter):
    """Passes the examples as a list.

    With an iterator, the Parquet writer of TFDS 4.9.10 silently drops examples after the first 100.
    """

    def write(self, path: Any, examples: Any) -> Any:
        return super().write(path, list(examples))


class MotionBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder whose subclasses only implement `read`.

    A subclass `MyLab` is the dataset `my_lab`. TFDS reuses a built dataset without reading its
    source, so the builder config is named after a hash of the source's content and the options.
    """

    VERSION = tfds.core.Version("1.0.0")
    FILES: ClassVar[re.Pattern[str] | None] = None  # matches the source's relevant files
    OPTIONS: ClassVar[dict[str, Any]] = {}  # `data.*` keys that change the result, with defaults
    INSTRUCTIONS: ClassVar[str] = ""  # how to get the source

    def __init_subclass__(cls, **options: Any) -> None:
        name = vars(cls).get("name") or tfds.core.naming.camelcase_to_snakecase(cls.__name__)
        # A config file is executed on every load, and TFDS rejects a duplicate name.
        super().__init_subclass__(**{"skip_registration": name in BUILDERS, **options})
        BUILDERS[cls.name] = cls
        # Users edit their builders without incrementing VERSION, so their code is hashed too.
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        cls._code_digests = []
        if file and not cls.__module__.startswith("hmp_jax.") and Path(file).is_file():
            cls._code_digests = [hashlib.sha256(Path(file).read_bytes()).hexdigest()]

    def __init__(self, *, source: PathLike = "", build_key: str = "", **settings: Any) -> None:
        """Args:
        source: a directory or an archive.
        build_key: selects an existing build, in place of the one for `source` and the options.
        **settings: the keys of `OPTIONS`, and TFDS's arguments.
        """
        self._arguments = settings | {"build_key": build_key}
        self.source = source
        self.options = {key: settings.pop(key, value) for key, value in self.OPTIONS.items()}
        require(
            self.FILES or not source,
            f"The {self.name} dataset takes no data.source, got {str(source)!r}.",
        )
        config = tfds.core.BuilderConfig(name=f"source_{build_key or self._compute_build_key()}")
        with suppress_output():
            super().__init__(**settings | {"config": config})

    def _compute_build_key(self) -> str:
        digest = compute_source_digest(self.source, self._get_hashed_files()) if self.source else ""
        return compute_build_key(digest, self._get_hashed_options(), self._code_digests)

    def _get_hashed_options(self) -> dict[str, Any]:
        return dict(item for item in self.options.items() if item not in _UNHASHED_OPTIONS.items())

    def _get_hashed_files(self) -> re.Pattern[str]:
        assert self.FILES
        return self.FILES

    def _example_writer(self) -> writer.ExampleWriter:
        if self.info.file_format == tfds.core.FileFormat.PARQUET:
            return _ListExampleWriter(self.info.file_format)
        return super()._example_writer()

    @functools.cached_property
    def info(self) -> tfds.core.DatasetInfo:  # TFDS's cache would survive `_reopen`
        return self._info()

    def fetch(self) -> PathLike:
        """Returns the default source, for when `data.source` is empty."""
        raise UserError(f"{self.INSTRUCTIONS} Then pass --config.data.source=PATH.".lstrip())

    @abc.abstractmethod
    def read(self) -> MotionData:
        """Parses `self.source`."""

    def download_and_prepare(self, **settings: Any) -> None:
        config = settings.get("download_config") or tfds.download.DownloadConfig()
        if self.FILES and not self.source:
            self._reopen(
                self._find_manual_source(config.manual_dir) if config.manual_dir else self.fetch()
            )
        if not self.is_prepared() or config.download_mode.overwrite_dataset:
            # Read first, so that a rejected source leaves nothing on disk.
            self._data = self.read()
            settings["download_config"] = config.replace(try_download_gcs=False)
            # Unlike TFDS's default, Parquet needs no TensorFlow.
            settings.setdefault("file_format", self._arguments.get("file_format") or "parquet")
            with lock_directory(self.data_path.parent, wait=True), suppress_output():
                if self._has_missing_examples():
                    self.data_path.rmtree()
                    self._reopen(self.source, _data=self._data)
                super().download_and_prepare(**settings)
            del self._data
        if not self.info.splits:  # a concurrent process has built it
            self._reopen(self.source)

    def is_prepared(self) -> bool:
        with suppress_output():
            return super().is_prepared() and not self._has_missing_examples()

    def _has_missing_examples(self) -> bool:
        """Returns whether a split has fewer rows than its metadata; see `_ListExampleWriter`."""
        if self.info.file_format != tfds.core.FileFormat.PARQUET:
            return False

        def count_rows(shard: Any) -> int:
            with shard.open("rb") as file:
                return pq.read_metadata(file).num_rows

        try:
            splits = self.info.splits.values()
            return any(
                sum(map(count_rows, split.filepaths)) < split.num_examples for split in splits
            )
        except (ValueError, FileNotFoundError):  # corruption, which `load` reports
            return False

    def _reopen(self, source: PathLike, **attributes: Any) -> None:
        """Reinitializes the builder, since TFDS resolves and reads its directory in `__init__`."""
        arguments = self._arguments
        self.__dict__ = attributes
        self.__init__(source=source, **arguments)  # type: ignore[misc]

    def _find_manual_source(self, manual_dir: PathLike) -> PathLike:
        """Returns `manual_dir`, or else the first archive in it, if it has any of `FILES`."""
        assert self.FILES
        directory = to_absolute_path(manual_dir)
        for source in (directory, *sorted([*directory.glob("*.zip"), *directory.glob("*.tar*")])):
            with open_source(source, self.FILES) as members:
                if members:
                    return source
        return self.fetch()

    def load(self, splits: Sequence[str] | None = None) -> MotionData:
        """Builds the dataset if needed, and reads it, or some splits of it, into memory."""
        self.download_and_prepare()
        split_names = [split for split in self.info.splits if splits is None or split in splits]
        try:
            with suppress_output():
                recordings = {
                    split: list(map(_parse_recording, self._read_examples(split)))
                    for split in split_names
                }
        except (ValueError, FileNotFoundError) as error:
            raise UserError(
                f"The built dataset in {self.data_dir} is corrupt. Delete it to have it rebuilt."
            ) from error
        return MotionData(Description.from_json(self.info.metadata), recordings)

    def _read_examples(self, split: str) -> Iterator[dict[str, Any]]:
        if self.info.file_format == tfds.core.FileFormat.TFRECORD:
            yield from tfds.as_numpy(self.as_dataset(split=split))
        elif self.info.file_format != tfds.core.FileFormat.PARQUET:
            yield from self.as_data_source(split=split)
        else:  # `as_data_source` would hold a split twice in memory, and cannot read from a bucket
            for shard in self.info.splits[split].filepaths:
                with shard.open("rb") as file:
                    for batch in pq.ParquetFile(file).iter_batches(8, use_threads=False):
                        rows = batch.column(0).to_pylist()
                        yield from map(self.info.features.deserialize_example_np, rows)

    def _info(self) -> tfds.core.DatasetInfo:
        text = tfds.features.Text
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(
                {
                    "positions": tfds.features.Tensor(
                        shape=(None, None, 3), dtype=np.float32, encoding="bytes"
                    ),
                    "name": text(),
                    "action": text(),
                    "subject": text(),
                    "fps": np.float32,
                }
            ),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        self.info.metadata.update(
            json.loads(json.dumps(dataclasses.asdict(self._data.description)))
        )
        return {split: self._generate_examples(split) for split in self._data.splits}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, recording in enumerate(self._data.splits[split]):
            yield index, vars(recording) | {"fps": self._data.description.fps}


def _parse_recording(example: dict[str, Any]) -> Recording:
    labels = {key: example[key].decode() for key in ("name", "action", "subject")}
    return Recording(positions=example["positions"], **labels)
