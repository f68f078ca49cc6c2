"""Reports, media and W&B logging."""
