"""CUDA graph capture. An update is hundreds of small kernels, which a graph launches at once."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_WARMUP_CALLS = 3


class CudaGraphFunction[Inputs]:
    """Runs `function` once for each call: eagerly at first, then by replaying a captured graph.

    `function` takes a nested tuple of tensors and returns a dict of scalars. It must launch the
    same kernels on inputs of the same shapes every time.
    """

    def __init__(
        self, function: Callable[[Inputs], dict[str, Tensor]], device: torch.device
    ) -> None:
        self._function = function
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._call_count = 0

    def __call__(self, inputs: Inputs) -> dict[str, Tensor]:
        self._call_count += 1
        with torch.cuda.device(self._device):
            if self._call_count <= _WARMUP_CALLS:
                return self._warm_up(inputs)
            if self._call_count == _WARMUP_CALLS + 1:
                self._capture(inputs)
            torch._foreach_copy_(self._static_inputs, _get_tensors(inputs))
            self._graph.replay()
            return dict(zip(self._output_names, self._static_outputs.clone(), strict=True))

    def _warm_up(self, inputs: Inputs) -> dict[str, Tensor]:
        """Optimizer state and library workspaces must exist before the capture starts."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: Inputs) -> None:
        gc.collect()  # Collecting an earlier agent's graph during the capture would invalidate it.
        static_inputs = pytree.tree_map_only(Tensor, Tensor.clone, inputs)
        self._static_inputs = _get_tensors(static_inputs)
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            outputs = self._function(static_inputs)
            self._static_outputs = torch.stack(list(outputs.values()))
        self._output_names = list(outputs)


def _get_tensors(inputs: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(inputs) if leaf is not None]
