"""Writes a number of bytes for people to read."""


def format_size(size: float) -> str:
    """Return a size in decimal units, with about three digits: "512 B", "1.5 GB", "230 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:  # More would round to 1000.
            decimals = 1 if size < 99.95 and unit != "B" else 0
            return f"{size:.{decimals}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
