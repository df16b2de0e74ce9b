"""Integer products and fused operators, against the float32 ones that they replace."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from epls.mdrnn.network import MDRNN, compute_mixture_mean, update_lstm_cell
from epls.mdrnn.quantization import quantize_mdrnn
from epls.utility.nn.quantized_linear import QuantizedLinear
from epls.utility.numerics.seeds import create_rng
from epls.vae.network import ObservationVAE
from epls.world_model import inference
from epls.world_model.inference import History, InferenceModel
from epls.world_model.model import WorldModel

CPU = torch.device("cpu")


def sample_normal(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def build_linear(weight):
    linear = nn.Linear(weight.shape[1], len(weight)).requires_grad_(False)
    linear.weight.copy_(weight)
    return linear


def build_mdrnn(head_units=0):
    return MDRNN(5, 2, 0, 19, 3, 2, 0, 0.9, 1, False, False, head_units=head_units)


@pytest.fixture
def avx2_cpu(monkeypatch):
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    monkeypatch.setattr(inference, "is_avx2_cpu", lambda _: True)


@given(st.integers(0, 70), st.integers(1, 300), st.integers(1, 50), st.integers(-12, 12))
def test_product_is_accurate_at_any_size_and_scale(row_count, input_size, output_size, exponent):
    rng = create_rng(row_count, input_size, output_size)
    linear = build_linear(sample_normal(rng, output_size, input_size))
    inputs = 10.0**exponent * sample_normal(rng, row_count, input_size)
    linear.bias *= 10.0**exponent
    norms = inputs.norm(dim=1, keepdim=True) * linear.weight.norm(dim=1) + linear.bias.abs()
    outputs = QuantizedLinear(linear)(inputs)
    assert outputs.shape == (row_count, output_size)
    assert ((outputs - linear(inputs)).abs() <= 1e-4 * norms).all()


@pytest.mark.parametrize("input_size", [1, 2, 4096])
def test_parallel_vectors_do_not_overflow(input_size):
    inputs = torch.tensor([[1.0], [-1.0], [0.0]]).repeat(1, input_size)
    linear = build_linear(inputs)
    assert torch.allclose(QuantizedLinear(linear)(inputs), linear(inputs), rtol=1e-3, atol=1e-3)


def test_row_is_independent_of_its_batch_and_layout():
    rng = create_rng(0)
    layer = QuantizedLinear(build_linear(sample_normal(rng, 20, 33)))
    inputs = sample_normal(rng, 66, 70).T[:, ::2]
    inputs[3] *= 1e6
    inputs[4, 0] = torch.nan
    outputs = layer(inputs)
    assert outputs.isnan().any(dim=1).nonzero().tolist() == [[4]]
    for expected in torch.stack([layer(row) for row in inputs]), layer(inputs.view(7, 10, 33)):
        torch.testing.assert_close(outputs, expected.view(70, 20), rtol=0, atol=0, equal_nan=True)


def test_wrong_input_size_is_refused():
    with pytest.raises(ValueError, match="input columns"):
        QuantizedLinear(build_linear(torch.ones(3, 4)))(torch.ones(2, 8))


@pytest.mark.parametrize("scale", [0.1, 4, 1e4])
def test_fused_operators_match_torch(scale):
    rng, network = create_rng(0), build_mdrnn().requires_grad_(False)
    quantize_mdrnn(network)
    gates, cell = scale * sample_normal(rng, 50, 4 * 19), 3 * sample_normal(rng, 50, 19)
    torch.testing.assert_close(
        network.update_cell(gates, cell), update_lstm_cell(gates.clone(), cell), rtol=0, atol=1e-3
    )
    means, logits = sample_normal(rng, 50, 3, 5), gates[:, :3]
    torch.testing.assert_close(
        network.compute_mean(means, logits), compute_mixture_mean(means, logits)
    )


def test_quantized_rollout_is_closer_to_float32_than_bfloat16_is(avx2_cpu, pretrained_model):
    rng = create_rng(0)
    latents, plans = sample_normal(rng, 1, 32), sample_normal(rng, 1, 40, 8, 2).clamp(-1, 1)

    def imagine_labels(dtype):
        model = InferenceModel(pretrained_model, CPU, dtype)
        start_state = model.observe([History()], latents, np.zeros((1, 2), "f4"))
        return model.imagine(start_state, plans)[1].labels

    expected = imagine_labels(torch.float32)
    integer_error, bfloat16_error = (
        (imagine_labels(dtype) - expected).abs().mean() for dtype in (None, torch.bfloat16)
    )
    assert 0 < integer_error < bfloat16_error / 4


@pytest.mark.parametrize("head_units", [0, 8])
def test_only_a_model_with_a_linear_head_is_quantized(avx2_cpu, head_units):
    source = WorldModel(ObservationVAE(5, [1, 1, 1], 0), build_mdrnn(head_units), None)
    assert isinstance(InferenceModel(source, CPU).mdrnn.gates, QuantizedLinear) == (not head_units)
    assert source.mdrnn.update_cell is update_lstm_cell
