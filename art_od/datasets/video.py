"""The frames of video files, through PyAV. Each is decoded when it is asked for, and only the last is held."""

from __future__ import annotations

import bisect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.errors import UsageError, import_extra
from art_od.core.identity import digest
from art_od.datasets.images import check_pixels, check_recorded

SUFFIXES = {f".{end}" for end in "3gp avi flv h264 hevc m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv".split()}  # noqa: SIM905
MAX_FRAMES = 1_000_000
_MISSING_FRAMES = 2.5  # A file's stated length may be out by a frame or two.
_WITHOUT_LENGTH = {"h264", "hevc", "mpeg", "mpegts", "mpegvideo", "ogg"}
_TS_PACKETS = (188, 192, 204)  # Bytes. A transport stream is a whole number of them.


class CutShort(UsageError):
    """A video ends, or breaks, before its last frame. The frames before that are sound."""


class Decoder:
    """One open file at a time, for all the clips of a data set."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clip: Clip | None = None
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._number, self._frame = -1, None
        self._pixels: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, ()

    def pixels(self, clip: Clip, number: int) -> np.ndarray:
        """(3, H, W), upright."""
        with self._lock:
            is_near = clip is self._clip and self._number <= number and clip.start_for(number) <= self._number + 1
            if not is_near:
                self._frames, self._number = clip.decoded_from(number), -1
            self._clip = None  # Until nothing has gone wrong.
            while self._number < number:
                (self._number, self._frame), self._pixels = next(self._frames), None
            if self._pixels is None:
                self._pixels = _upright(self._frame)
            self._clip = clip
            return self._pixels


class Clip:
    """A video file. Opening it counts its frames, which needs no decoding."""

    def __init__(self, path: Path, decoder: Decoder) -> None:
        self.path, self.decoder = path, decoder
        self._keyframes: list[tuple[int, int]] = []
        """The number and time stamp of those that have been decoded, so that they can be gone back to."""
        with self._opened() as (container, stream):
            check_pixels((stream.codec_context.height, stream.codec_context.width), path)
            self.rate = float(stream.average_rate or stream.guessed_rate or 0) or None
            self.notes: list[str] = []
            self._times, self.is_cut_short = self._timed(container, stream)
            """When each frame is shown, in seconds, and lastly when the video ends. NaN where the file does not say."""
            gaps = np.diff(self._times[:-1])
            # Rounding to the file's ticks makes steady gaps differ by one.
            self.is_steady = not len(gaps) or not np.ptp(gaps) > min(1.5 * stream.time_base, gaps.min() / 2)
        self.length = len(self._times) - 1
        if not self.length:
            raise UsageError(f"{path}: this video has no frames; it may be cut short")

    def frames(self, every: int = 1) -> Iterator[VideoFrame]:
        """Those of a video that is cut short end with one that says so."""
        yield from (VideoFrame(self, number) for number in range(0, self.length, every))
        if self.is_cut_short:
            yield VideoFrame(self, self.length)

    def rate_at(self, number: int, span: int = 1) -> float | None:
        """Frames a second, over `span` frames from this one."""
        if self.is_steady or not 0 <= number < self.length:
            return self.rate
        end = min(number + span, self.length)
        seconds = float(self._times[end] - self._times[number])
        return (end - number) / seconds if seconds > 0 else self.rate

    def start_for(self, number: int) -> int:
        """The last known keyframe up to this frame."""
        return self._keyframe_for(number)[0]

    def decoded_from(self, wanted: int) -> Iterator[tuple[int, Any]]:
        """Numbered frames from some keyframe up to `wanted` onwards. Past the last good one it raises."""
        av, (number, stamp) = import_extra("av", extra="video"), self._keyframe_for(wanted)
        with self._opened() as (container, stream):
            try:
                if number:
                    container.seek(stamp, stream=stream)
                frames = self._sound_frames(container, stream)
                frame = next((each for each in frames if not number or each.pts == stamp), None)
                if frame is None and number:  # Some containers cannot seek exactly.
                    self._keyframes.clear()
                    yield from self.decoded_from(wanted)
                while frame is not None and not frame.is_corrupt and number < self.length:
                    if frame.key_frame and frame.pts is not None and (number, frame.pts) > self._keyframe_for(number):
                        bisect.insort(self._keyframes, (number, frame.pts))
                    yield number, frame
                    number, frame = number + 1, next(frames, None)
            except av.FFmpegError:
                pass
        raise CutShort(f"{self.path}: this video is cut short or damaged after its first {number:,} frames")

    def _keyframe_for(self, number: int) -> tuple[int, int]:
        place = bisect.bisect_right(self._keyframes, number, key=lambda each: each[0])
        return self._keyframes[place - 1] if place else (0, -(2**63))

    def _sound_frames(self, container: Any, stream: Any) -> Iterator[Any]:
        """A decoder would fill in what a torn packet lacks."""
        for packet in container.demux(stream):
            if packet.is_corrupt or not packet.size:
                break
            yield from packet.decode()
        yield from stream.codec_context.decode(None)

    def _timed(self, container: Any, stream: Any) -> tuple[np.ndarray, bool]:
        """The times of the sound frames, and whether the file promises more."""
        packets, end, is_broken = self._packets(container, stream)
        promised = (container.duration or 0) / import_extra("av", extra="video").time_base
        if container.format.name == "avi":  # Its duration is guessed from the file's size.
            promised = float(stream.frames * stream.time_base)
        is_cut_short = is_broken or (end > 0 and promised - end > _MISSING_FRAMES / (self.rate or 25))
        is_torn = container.format.name == "mpegts" and all(self.path.stat().st_size % each for each in _TS_PACKETS)
        if is_torn and not is_broken:
            packets = packets[:-1]
        if (is_torn or is_cut_short) and len(packets):
            # Frames are stored out of order, so some that are shown before the last ones may be lost.
            packets = packets[~(packets[:, 0] > packets[-1, 1] + packets[-1, 2])]
        if is_torn:
            self.notes.append(f"{self.path.name} is cut short, and its first {len(packets):,} frames were read")
        elif container.format.name in _WITHOUT_LENGTH:
            self.notes.append(
                f"{self.path.name} has {len(packets):,} frames; its format states no length to check that against"
            )
        packets = packets[packets[:, 0].argsort()]
        ends = packets[-1:, 0] + packets[-1:, 2] if len(packets) else [0]
        return np.concatenate([packets[:, 0], ends]) * float(stream.time_base), is_cut_short and not is_torn

    def _packets(self, container: Any, stream: Any) -> tuple[np.ndarray, float, bool]:
        """For each frame as it is stored, in ticks: when it is shown, when it is decoded and how long it lasts.

        Then the end of the longest stream in seconds, and whether reading broke off.
        """
        av, end, first, is_broken = import_extra("av", extra="video"), 0.0, None, False
        rows = []
        try:
            for packet in container.demux():
                if is_broken := packet.is_corrupt and packet.stream is stream:
                    break
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream and packet.size:
                    first = packet if first is None and packet.is_keyframe else first
                    # What comes before the first keyframe, in the file or in time, cannot be decoded.
                    is_early = first is None or (None not in (packet.pts, first.pts) and packet.pts < first.pts)
                    if not is_early and not packet.is_discard:
                        rows.append((stamp, packet.dts, packet.duration or 0))
                if len(rows) > MAX_FRAMES:
                    raise UsageError(f"{self.path}: this video is over the limit of {MAX_FRAMES:,} frames")
        except av.FFmpegError:
            is_broken = True
        return np.array(rows, float).reshape(-1, 3), end, is_broken

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        av = import_extra("av", extra="video")
        # Before 19, PyAV refuses a file whose title or the like is not UTF-8.
        leniently = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
        try:
            # A playlist under a video's name must not reach the network.
            container = av.open(f"file:{self.path}", options={"protocol_whitelist": "file"}, **leniently)
        except (av.FFmpegError, OSError) as error:
            cause = f"it is cut short, damaged or no video ({error.strerror})"
            raise UsageError(f"{self.path}: cannot read this video: {cause}") from error
        with container:
            cover = av.stream.Disposition.attached_pic
            if not (streams := [each for each in container.streams.video if not each.disposition & cover]):
                raise UsageError(f"{self.path}: this file has no picture stream")
            if streams[0].codec_context is None:
                raise UsageError(f"{self.path}: cannot read this video: PyAV has no decoder for it")
            yield container, streams[0]


@dataclass(frozen=True, slots=True)
class VideoFrame:
    """A `Source`."""

    clip: Clip
    number: int

    @property
    def path(self) -> Path:
        """No such file exists. It names the frame in messages, and its saved image."""
        return self.clip.path.with_name(f"{self.clip.path.stem}-{self.number:06d}{self.clip.path.suffix}")

    def size(self, recorded: Size | None = None) -> Size:
        _, height, width = self.clip.decoder.pixels(self.clip, self.number).shape
        check_recorded((height, width), recorded, self.clip.path)
        return height, width

    def read(self, recorded: Size | None = None) -> Tensor:
        self.size(recorded)
        return torch.from_numpy(self.clip.decoder.pixels(self.clip, self.number).copy())

    def content(self) -> str:
        return digest(torch.from_numpy(self.clip.decoder.pixels(self.clip, self.number)))

    def doubt(self) -> None:
        return None


def _upright(frame: Any) -> np.ndarray:
    """As a player shows it. The display matrix takes a stored (x, y) to (ax + cy, bx + dy), and so may also mirror."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))
