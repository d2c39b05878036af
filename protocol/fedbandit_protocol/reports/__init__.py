"""Which statistics a report holds, whether it fits its experiment, and many reports as arrays."""
