"""Forecasting from frames as they arrive, for one person or a crowd."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from hmp_jax._internal.arguments import reject_argument, require_type, to_float
from hmp_jax._internal.errors import UserError
from hmp_jax.forecasting.person_tracker import PersonTracker
from hmp_jax.forecasting.rig_forecaster import Window
from hmp_jax.forecasting.rig_selection import RigFactory
from hmp_jax.motion.clip import Clip

_ABSENCE_TIMEOUT = 10.0  # seconds; a longer timeout keeps more estimates, and more memory


class Stream:
    """Created by `Forecaster.stream`. It compiles once, and buffers a bounded number of frames."""

    def __init__(self, create_rig: RigFactory, probability: float) -> None:
        self._tracker = PersonTracker(create_rig, probability)

    def push(self, time: float, positions: ArrayLike) -> Clip | None:
        """Takes the next frame, and forecasts from it.

        Args:
            time: when the frame was captured, in seconds.
            positions: (joints, 3), with NaN or a mask for missing joints.

        Returns:
            The forecast, or None if there is none; `lack` then has the reason.

        Raises:
            UserError: for another type or shape, a time that is not later than the last, or
                points that cannot be a body in 3D. The stream remains usable.
        """
        tracker = self._tracker
        try:
            tracker.add_frame(to_float("time", time), positions)
            window = tracker.get_window()
            if window is None:
                return None
            return tracker.create_clip(window, tracker.rig.forecast_window(window))
        except UserError as error:
            tracker.error = str(error)
            raise

    @property
    def lack(self) -> str:
        """Why there is no forecast; empty when there is one."""
        return self._tracker.unavailable_reason


class Crowd:
    """A multi-person stream, created by `Forecaster.crowd`. One call of the model serves all."""

    def __init__(self, create_rig: RigFactory, probability: float, batch_size: int) -> None:
        self._create_tracker = functools.partial(PersonTracker, create_rig, probability)
        self._batch_size = batch_size
        self._unknown_person_reason = self._create_tracker().unavailable_reason
        self._trackers: dict[Any, PersonTracker] = {}
        self._last_push_times: dict[Any, float] = {}

    def push[Person: Hashable](
        self, time: float, people: Mapping[Person, ArrayLike]
    ) -> dict[Person, Clip | None]:
        """Takes the next frame of each visible person, and forecasts from it.

        Args:
            time: when the frame was captured, in seconds.
            people: each person's (joints, 3) positions, under any stable key, such as
                a tracker's ID. The state of a key that is absent for 10 s is deleted.

        Returns:
            For each key, what `Stream.push` would return. Where that would raise an error, the
                value is None and `lack` returns the message.

        Raises:
            UserError: if `time`, or the type or shape of the positions, is invalid for all people.
        """
        time = to_float("time", time)
        require_type("people", people, Mapping, "a dict, such as dict(enumerate(poses))")
        batches = defaultdict[Any, list[tuple[Person, Window]]](list)
        for person in self._add_frames(time, people):
            tracker = self._trackers[person]
            try:
                if window := tracker.get_window():
                    batches[tuple(tracker.rig.adapter.match.items())].append((person, window))
            except UserError as error:
                tracker.error = str(error)
        clips: dict[Person, Clip | None] = dict.fromkeys(people)
        for windows in batches.values():
            for batch in itertools.batched(windows, self._batch_size):
                clips |= self._forecast_batch(dict(batch))
        return clips

    def lack(self, person: Hashable) -> str:
        """Returns why there is no forecast for a person.

        Args:
            person: a key of the dict passed to `push`.

        Returns:
            The reason, which is empty when there is a forecast.

        Raises:
            UserError: if `person` is not hashable.
        """
        try:
            tracker = self._trackers.get(person)
        except TypeError:
            reject_argument("person", person, "a key of the dict passed to push")
        return tracker.unavailable_reason if tracker else self._unknown_person_reason

    def _add_frames[Person](self, time: float, people: Mapping[Person, ArrayLike]) -> list[Person]:
        """Returns the people whose frame was accepted, and evicts those who have left."""
        accepted = []
        for person, positions in people.items():
            if person not in self._trackers:
                self._trackers[person] = self._create_tracker()
            self._last_push_times[person] = time
            try:
                self._trackers[person].add_frame(time, positions)
                accepted.append(person)
            except UserError as error:
                self._trackers[person].error = str(error)
        for person, push_time in list(self._last_push_times.items()):
            if abs(time - push_time) > _ABSENCE_TIMEOUT:
                del self._trackers[person]
                del self._last_push_times[person]
        if people and not accepted:
            person = next(iter(people))
            raise UserError(f"people[{person!r}]: {self._trackers[person].error}")
        return accepted

    def _forecast_batch[Person](self, windows: dict[Person, Window]) -> dict[Person, Clip]:
        """Forecasts people with the same match. If the model rejects the batch, retries each."""
        trackers = [self._trackers[person] for person in windows]
        try:
            forecasts = trackers[0].rig.forecast_batch(list(windows.values()), self._batch_size)
        except UserError as error:
            clips: dict[Person, Clip] = {}
            if len(windows) == 1:
                trackers[0].error = str(error)
            else:
                for person, window in windows.items():
                    clips |= self._forecast_batch({person: window})
            return clips
        return {
            person: tracker.create_clip(windows[person], forecast)
            for person, tracker, forecast in zip(windows, trackers, forecasts, strict=True)
        }
