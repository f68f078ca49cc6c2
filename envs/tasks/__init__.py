"""The built-in tasks: scenes, initial states, success tests and examples."""
