"""Size limits that bound the memory and disk space that an input file can consume."""

MEGABYTE = 2**20

# A row is one post, or one thread with all its answers. Decoded text is measured in characters.
MAX_ROW_BYTES = 16 * MEGABYTE
ROW_LIMIT_MESSAGE = f"the row is longer than the limit of {MAX_ROW_BYTES // MEGABYTE} MB"

MAX_COMPRESSION_RATIO = 200  # real dumps have a ratio of about 10
RATIO_EXEMPT_BYTES = 256 * MEGABYTE  # any ratio is allowed up to this decompressed size
COMPRESSION_LIMIT_MESSAGE = (
    f"the file decompresses to more than the limit of {MAX_COMPRESSION_RATIO} times its size"
)


def exceeds_compression_limit(compressed_bytes: int, decompressed_bytes: int) -> bool:
    """Return whether data of these sizes must be rejected as a decompression bomb."""
    return decompressed_bytes > max(MAX_COMPRESSION_RATIO * compressed_bytes, RATIO_EXEMPT_BYTES)
