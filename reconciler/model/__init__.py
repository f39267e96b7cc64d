"""The values that the other packages pass to each other. Nothing here does I/O."""
