"""Color fields: their names, value ranges and packed form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Floats
from pcreg.formats.fields import COLOR, Fields, find_field_group

COLOR_ALIASES = [
    *(
        tuple(prefix + channel for channel in channels)
        for prefix in ("", "diffuse", "color", "colour", "scalar")
        for channels in (COLOR, "rgb")
    ),
    *(tuple(stem + index for index in "012") for stem in ("rgb", "rgba", "color", "colors")),
]
PACKED_CHANNELS = {"rgb": COLOR, "rgba": (*COLOR, "alpha")}
CHANNEL_OFFSETS = {"blue": 0, "green": 1, "red": 2, "alpha": 3}  # in a little-endian packed color
BYTE_TOLERANCE = 0.02  # in 8-bit levels: accepts colors saved with four decimals


def normalize_colors(channels: Sequence[NDArray[Any]]) -> list[Floats]:
    """Scale `channels` to [0, 1]. Most formats do not declare the range, so it is inferred from the values."""
    max_value = max((np.fmax.reduce(channel, initial=0) for channel in channels), default=0)
    if max_value <= 1 and any(channel.dtype.kind == "f" for channel in channels):
        white = 1
    elif max_value <= 255:
        white = 255
    elif all(channel.dtype.kind in "iu" and not (channel & 255).any() for channel in channels):
        white = 255 << 8  # 8-bit values multiplied by 256, as the LAS specification recommends
    else:
        white = 65_535
    return [np.fmin(np.fmax(channel / white, 0), 1) for channel in channels]


def quantize_colors(channels: Sequence[NDArray[Any]]) -> tuple[list[NDArray[Any]], bool]:
    """Return `channels` as uint8, and whether that is lossless."""
    if all(channel.dtype == np.uint8 for channel in channels):
        return list(channels), True
    quantized, is_lossless = [], True
    for channel in normalize_colors(channels):
        channel *= 255
        quantized.append(channel.round().astype(np.uint8))
        is_lossless = is_lossless and bool((abs(quantized[-1] - channel) < BYTE_TOLERANCE).all())
    return quantized, is_lossless


def narrow_colors(fields: Fields) -> dict[str, Any]:
    """Return `fields` with float red, green and blue as uint8, if they are present and that is lossless."""
    channels = [fields[name] for name in COLOR if name in fields]
    quantized, is_lossless = quantize_colors(channels)
    is_narrowed = len(channels) == len(COLOR) and is_lossless
    return {**fields, **(dict(zip(COLOR, quantized, strict=True)) if is_narrowed else {})}


def unpack_colors(fields: Fields) -> dict[str, Any]:
    """Return `fields` with PCL's packed rgb or rgba split into uint8 channels, unless channels are present."""
    unpacked: dict[str, Any] = {}
    has_channels = bool(find_field_group(fields, *COLOR_ALIASES))
    for name, column in fields.items():
        if (
            name.lower() in PACKED_CHANNELS
            and not has_channels
            and (packed := _cast_packed_color(column[:])) is not None
        ):
            channels = packed[:, None].view(np.uint8)
            unpacked |= {channel: channels[:, CHANNEL_OFFSETS[channel]] for channel in PACKED_CHANNELS[name.lower()]}
        else:
            unpacked[name] = column
    return unpacked


def pack_colors(channels: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    """Pack uint8 red, green and blue into the bits of a float32, as PCL does."""
    packed = np.zeros((len(channels[0]), 4), np.uint8)
    for name, channel in zip(COLOR, channels, strict=True):
        packed[:, CHANNEL_OFFSETS[name]] = channel
    return packed.view("<f4").ravel()


def _cast_packed_color(column: NDArray[Any]) -> NDArray[Any] | None:
    """Return `column` as four little-endian bytes per value, or None if it is too narrow to be a packed color."""
    if column.itemsize == 4:
        return column.astype(column.dtype.newbyteorder("<"), copy=False)
    if column.itemsize == 8:  # parsed from text without a declared type
        return column.astype(np.int64).astype("<u4") if (column % 1 == 0).all() else column.astype("<f4")
    return None
