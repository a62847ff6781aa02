"""Results as lines of styled text, for the commands and the explorer alike."""
