# This task uses default.yaml as it is.
