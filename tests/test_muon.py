"""Muon's orthogonalisation, against its closed form in the singular values."""

import pytest
import torch

from epls.utility.nn import muon


@pytest.mark.parametrize("shape", [(5, 9), (64, 64), (64, 300), (300, 70)])
@pytest.mark.parametrize("decades", [0, 6])
def test_iterations_apply_their_polynomial_to_each_singular_value(monkeypatch, shape, decades):
    monkeypatch.setattr(muon, "select_compute_dtype", lambda _: torch.float32)
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    matrix *= torch.logspace(0, -decades, shape[0])[:, None]
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = ((left * values) @ right).float()
    torch.testing.assert_close(muon._orthogonalize_matrix(matrix), expected, atol=2e-3, rtol=0)
