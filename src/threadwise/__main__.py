"""The entry point of `python -m threadwise`."""

from threadwise.cli import main

if __name__ == "__main__":  # The server's worker processes import this module.
    main()
