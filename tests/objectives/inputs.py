from rce_vision.objectives.base import LossInputs


def make_loss_inputs(**fields):
    """Return `LossInputs` in which every required field that is not given is None."""
    required = [name for name in LossInputs._fields if name not in LossInputs._field_defaults]
    return LossInputs(**dict.fromkeys(required) | fields)
