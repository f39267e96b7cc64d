"""The values that the other packages pass to each other, and the few helpers that several of them need."""
