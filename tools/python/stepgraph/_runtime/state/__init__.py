"""The host state that a body reads and changes, and the guards on it."""
