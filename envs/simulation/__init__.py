"""MuJoCo physics and rendering."""
