"""The success model, which scores observations without a reward or a success flag."""
