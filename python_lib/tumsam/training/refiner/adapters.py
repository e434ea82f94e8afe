"""Which of SAM's weights learn: low-rank adapters and the decoder, or all but the prompt encoder."""

import torch
from segment_anything.modeling import Sam

_RANK = 8
# Heads for SAM's three alternative masks and their scores, which a box prompt never uses.
_UNUSED = ("iou_prediction_head", *(f"output_hypernetworks_mlps.{number}" for number in (1, 2, 3)))


class _Adapted(torch.nn.Module):
    """A frozen linear layer plus `up @ down`, the names under which a saved adapter is merged."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.down = torch.nn.Parameter(torch.randn(_RANK, layer.in_features) / layer.in_features**0.5)
        self.up = torch.nn.Parameter(torch.zeros(layer.out_features, _RANK))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(tokens, self.weight, self.bias) + tokens @ self.down.T @ self.up.T


def unfreeze(sam: Sam, light: bool, shortened: bool) -> None:
    """Choose the weights that learn. A shortened encoder's last layers must learn to read an earlier block."""
    if light:
        sam.image_encoder.neck.requires_grad_(shortened)
        for block in sam.image_encoder.blocks:
            for parent in (block.attn, block.mlp):
                for name, layer in list(parent.named_children()):
                    if isinstance(layer, torch.nn.Linear):
                        setattr(parent, name, _Adapted(layer))
    else:
        sam.image_encoder.requires_grad_(True)
    for name, parameter in sam.mask_decoder.named_parameters():
        parameter.requires_grad_(not name.startswith(_UNUSED))
