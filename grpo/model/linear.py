"""Float32 linear layers on a CPU, through oneDNN. The plain layer is `nn.Linear`'s own forward.

torch sends these products to MKL, which on an AMD EPYC takes twice as long, and three times as long as a
packed weight for the few rows that are decoded.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

SMALLEST = 2**13
"""Weights with fewer numbers than this are not worth oneDNN's overhead."""


def available() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def speed_up(model: nn.Module, *, decoding_rows: int = 0) -> None:
    """Replace the layers' forward, in place. For decoding, the weights are packed and must stay the same."""
    for layer in model.modules():
        if type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear:
            layer.forward = partial(_adapted, layer)
        elif type(layer) is nn.Linear and layer.weight.numel() >= SMALLEST:
            if decoding_rows:
                packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, decoding_rows)
                layer.forward = partial(_product, weight=packed, bias=layer.bias)  # type: ignore[method-assign]
            else:
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    # In rows, or the product would be a view, which a model could not then change in place.
    return _Linear.apply(x.reshape(-1, x.shape[-1]), layer.weight, layer.bias).view(*x.shape[:-1], -1)


def _adapted(layer: Any, x: Tensor) -> Tensor:
    """peft's forward, with the adapter's part added in place: that makes three large tensors fewer."""
    rows = x.flatten(0, -2)
    output = layer.base_layer(rows)
    if not layer.disable_adapters:
        narrow, widen = layer.lora_A["default"](rows), layer.lora_B["default"].weight.T
        output.addmm_(narrow, widen, alpha=layer.scaling["default"])
    return output.unflatten(0, x.shape[:-1])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradients[0].flatten(0, -2)
        return (
            _product(gradients[0], weight.T) if of_x else None,
            _product(rows.T, x.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
