"""The relational agent (Zambaldi et al. 2019) and its 2-simplicial variant (Clift et al. 2020)."""

from itertools import pairwise

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from epls.policies.relational.entities import Entities
from epls.policies.relational.settings import RelationalSettings
from epls.policies.relational.simplicial import SimplicialHead
from epls.policies.vtrace.network import Experience, Inputs, Network, Outputs
from epls.utility.storage.tensor_files import Tensors


class Block(nn.Module):
    """A transformer block, applied repeatedly. Only the layer norms differ between repeats.

    `entering` and `leaving` are the layer norms of its input and output.
    """

    def __init__(self, settings: RelationalSettings, standard_count: int) -> None:
        super().__init__()
        self.standard_count, self.head_count, width = standard_count, settings.heads, settings.width
        attention_width, simplicial_width = (
            settings.heads * settings.head_width,
            settings.simplicial_width * settings.is_simplicial,
        )
        self.to_heads = nn.Linear(width, 3 * attention_width, bias=False)
        self.simplicial = SimplicialHead(width, simplicial_width) if simplicial_width else None
        self.dense = nn.Sequential(
            nn.Linear(attention_width + simplicial_width, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.entering, self.leaving, self.simplicial_norms = (
            nn.ModuleList(nn.LayerNorm(size) for _ in range(settings.blocks * bool(size)))
            for size in (width, width, simplicial_width)
        )
        entity_count = standard_count + settings.virtual_entities * settings.is_simplicial
        self.attention_mask: Tensor
        self.register_buffer(
            "attention_mask", torch.zeros(entity_count, entity_count), persistent=False
        )
        # An additive attention mask: standard entities do not attend to virtual entities.
        self.attention_mask[:standard_count, standard_count:] = -1e9

    def forward(self, entities: Tensor, repeat_index: int) -> Tensor:
        normalized = self.entering[repeat_index](entities)
        attended = nn.functional.scaled_dot_product_attention(
            *self._project_heads(normalized), self.attention_mask
        )
        attended = attended.transpose(1, 2).flatten(2)
        if self.simplicial:
            simplicial_output = self.simplicial(
                *normalized.tensor_split([self.standard_count], dim=1)
            )
            attended = torch.cat(
                [attended, self.simplicial_norms[repeat_index](simplicial_output)], dim=-1
            )
        return self.leaving[repeat_index](entities + self.dense(attended))

    def compute_attention_weights(self, entities: Tensor, repeat_index: int) -> Tensor:
        """Return the dot-product attention weights, shaped (batch, heads, queries, keys).

        `forward` uses a fused kernel that does not return them.
        """
        queries, keys, _ = self._project_heads(self.entering[repeat_index](entities))
        return (queries @ keys.mT * keys.shape[-1] ** -0.5 + self.attention_mask).softmax(dim=-1)

    def _project_heads(self, normalized: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts = self.to_heads(normalized).unflatten(-1, (3, self.head_count, -1)).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        return queries, keys, values


class RelationalNetwork(Network):
    """An entity encoder, a repeated attention block, max pooling, and policy and value heads."""

    def __init__(
        self, space: Box, action_count: int, label_count: int, settings: RelationalSettings
    ) -> None:
        super().__init__()
        self.settings, self.grid_shape, self.entities = (
            settings,
            space.shape[:2],
            Entities(space, settings),
        )
        self.virtual = nn.Parameter(
            torch.randn(settings.virtual_entities * settings.is_simplicial * settings.width)
        )
        self.block, widths = (
            Block(settings, self.entities.entity_count),
            [settings.width, *settings.dense_units],
        )
        self.dense = nn.Sequential(
            *(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU()))
        )
        self.heads = nn.Linear(widths[-1], action_count + 1)
        self.hint_reader = nn.Linear(settings.width, label_count) if label_count else None

    def forward(self, inputs: Inputs, state: Tensor) -> Outputs:
        entities, positions = self.entities(inputs.views.flatten(0, 1))
        batch_size, standard_count = positions.shape
        if self.settings.is_simplicial:
            virtual = self.virtual.view(-1, self.settings.width).expand(batch_size, -1, -1)
            entities = torch.cat([entities, virtual], dim=1)
        extras = {"positions": positions}
        for repeat_index in range(self.settings.blocks):
            extras[f"block_input{repeat_index}"], entities = (
                entities,
                self.block(entities, repeat_index),
            )
        extras["entities"] = entities = entities[:, :standard_count]
        head_outputs = self.heads(self.dense(entities.max(dim=1).values)).unflatten(
            0, inputs.is_first.shape
        )
        return Outputs(head_outputs[..., :-1], head_outputs[..., -1], state, extras)

    def compute_auxiliary_losses(
        self,
        outputs: Outputs,
        batch: Experience,
        rewards: Tensor,
        replay: Tensors,
        rng: torch.Generator,
    ) -> dict[str, Tensor]:
        """Return the binary cross-entropy of per-entity predictions of the auxiliary labels."""
        if not (self.hint_reader and batch.auxiliary_labels.numel()):
            return {}
        labels = batch.auxiliary_labels.flatten(0, 1).flatten(1, 2)
        labels = labels.take_along_dim(outputs.extras["positions"][..., None], dim=1)
        is_labeled = labels[..., 0] >= 0
        logits = self.hint_reader(outputs.extras["entities"][is_labeled])
        targets = labels[is_labeled].float()
        return {"hint_weight": nn.functional.binary_cross_entropy_with_logits(logits, targets)}

    def compute_attention_maps(self, outputs: Outputs) -> Tensor:
        """Return attention maps over the pixels, shaped (n, maps, rows, columns).

        Each block gives one map per head, averaged over the standard entities, then one map per
        virtual entity, averaged over the heads.
        """
        standard_count, maps = self.entities.entity_count, []
        for repeat_index in range(self.settings.blocks):
            block_input = outputs.extras[f"block_input{repeat_index}"]
            attention = self.block.compute_attention_weights(block_input, repeat_index)[
                ..., :standard_count
            ]
            maps += [
                attention[:, :, :standard_count].mean(dim=2),
                attention[:, :, standard_count:].mean(dim=1),
            ]
        attention_weights = torch.cat(maps, dim=1)
        positions = outputs.extras["positions"][:, None].expand_as(attention_weights)
        empty_maps = attention_weights.new_zeros(*attention_weights.shape[:2], *self.grid_shape)
        return empty_maps.flatten(2).scatter(2, positions, attention_weights).view_as(empty_maps)
