import itertools

import numpy as np
import pytest
import torch

from epls.environment.games.box_world.simulator import BridgeBoxWorld
from epls.experiments.config_loading import load_config
from epls.policies.relational.network import Block, RelationalNetwork
from epls.policies.relational.settings import RelationalSettings
from epls.policies.relational.simplicial import SimplicialHead, compute_triple_products


@pytest.mark.parametrize(("is_simplicial", "parameter_count"), [(False, 239_241), (True, 365_513)])
def test_paper_preset_matches_published_parameter_counts(is_simplicial, parameter_count):
    settings = load_config(None, "boxworld_paper").policy.relational
    simulator, settings = (
        BridgeBoxWorld(),
        settings.model_copy(update={"is_simplicial": is_simplicial}),
    )
    network = RelationalNetwork(
        simulator.player_observation_space, simulator.action_count, 0, settings
    )
    assert len(network.to_vector()) == parameter_count


@pytest.mark.parametrize("virtual_count", [1, 2, 3])
def test_simplicial_attention_matches_naive_loop(virtual_count):
    torch.manual_seed(virtual_count)
    head, standard_entities, virtual_entities = (
        SimplicialHead(6, 4),
        torch.randn(2, 5, 6),
        torch.randn(2, virtual_count, 6),
    )
    output, pairing = head(standard_entities, virtual_entities), head.pairing.weight.view(4, 4, 4)
    pairs = list(itertools.product(range(virtual_count), repeat=2))
    for env_index, entity in np.ndindex(2, 5):
        a, (b, c, u) = (
            head.to_query(standard_entities[env_index, entity]),
            head.to_keys_and_value(virtual_entities[env_index]).chunk(3, 1),
        )
        logits = [(a @ b[j] * c[k] - a @ c[k] * b[j] + b[j] @ c[k] * a).norm() for j, k in pairs]
        values = [torch.einsum("oxy,x,y->o", pairing, u[j], u[k]) for j, k in pairs]
        assert torch.allclose(
            output[env_index, entity],
            torch.stack(logits).softmax(0) @ torch.stack(values),
            atol=1e-5,
        )
        assert torch.allclose(output[env_index, 5:], u, atol=1e-6)


@pytest.mark.parametrize("vectors", [torch.zeros(3, 3), torch.eye(3), 1e-20 * torch.ones(3, 3)])
def test_triple_product_gradient_is_finite_at_zero(vectors):
    vectors = vectors.clone().requires_grad_()
    product = compute_triple_products(*vectors[:, None, None])
    product.sum().backward()
    assert product.item() < 1e-3 and vectors.grad.isfinite().all()


def test_dot_product_attention_matches_naive_loop_with_virtual_entity_mask():
    torch.manual_seed(0)
    block, entities = (
        Block(RelationalSettings(width=6, heads=2, head_width=3), 4),
        torch.randn(1, 6, 6),
    )
    attention = block.compute_attention_weights(entities, 0)[0]
    queries, keys, values = (
        block.to_heads(block.entering[0](entities[0])).view(6, 3, 2, 3).unbind(1)
    )
    attended = torch.zeros(6, 2, 3)
    for head, entity in np.ndindex(2, 6):
        key_count = 4 if entity < 4 else 6
        expected_weights = (keys[:key_count, head] @ queries[entity, head] / 3**0.5).softmax(0)
        assert torch.allclose(attention[head, entity, :key_count], expected_weights, atol=1e-6)
        assert not attention[head, entity, key_count:].any()
        attended[entity, head] = expected_weights @ values[:key_count, head]
    dense_inputs = []
    block.dense.register_forward_pre_hook(lambda _, inputs: dense_inputs.extend(inputs))
    block(entities, 0)
    assert torch.allclose(dense_inputs[0][0, :, :6], attended.flatten(1), atol=1e-6)


def test_pretrained_agent_solves_bridge_puzzles_unlike_random_policy(command):
    settings = {
        "game": "epls/BridgeBoxWorld-v0",
        "test_suite.trials": 60,
        "test_suite.scenarios": "all",
    }
    results = command(settings)["planning_tests"]
    assert (
        results["with_bridge"]["success_rate"]
        > 0.9
        > results["with_bridge"]["random_play"]["success_rate"]
    )
    assert "ruined" not in results["without_bridge"]["random_play"]["endings"]
