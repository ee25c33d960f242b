"""Prints the results of a benchmark as a Markdown table."""


def print_row(*cells: object) -> None:
    """Print one table row. A float is rounded to three decimals."""
    texts = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*column_names: str) -> None:
    """Print a header row, and the delimiter row below it."""
    print_row(*column_names)
    print_row(*["---"] * len(column_names))
