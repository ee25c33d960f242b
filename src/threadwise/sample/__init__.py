"""A small, fictional forum about bicycle repair, for trying threadwise."""

from pathlib import Path

SAMPLE_PATH = Path(__file__).with_name("bicycles.jsonl")
