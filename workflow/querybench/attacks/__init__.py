"""The built-in attacks. Any `@attack` function in a file here is found by its name."""
