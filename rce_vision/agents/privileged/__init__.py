"""Two references that read the simulator, to show what the network and the step budget allow.

No algorithm that learns from examples imports this package.
"""
