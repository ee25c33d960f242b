"""The HTML pages. They are rendered on the server, and use no JavaScript."""
