import pytest
import torch

from counterbold.runtime import products


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(products, "FEWEST_TERMS", 0)
    monkeypatch.setattr(products, "_has_wide_vectors", torch.backends.mkldnn.is_available)


@pytest.mark.parametrize(
    "shapes", [((5, 3), (3, 4)), ((2, 5, 3), (3, 4)), ((5, 3), (2, 3, 4)), ((2, 5, 3), (2, 3, 4))]
)
def test_a_product_is_the_matrix_product_in_any_layout(shapes):
    a, b = map(torch.randn, shapes)
    for pair in (
        (a, b),
        (a.mT.contiguous().mT, b.mT.contiguous().mT),
        (a[..., ::2, :], b[..., 1:]),
    ):
        torch.testing.assert_close(products.product(*pair), pair[0] @ pair[1])


def test_the_gram_matrix_has_autograds_first_and_second_derivatives():
    z, weights = torch.randn(2, 7, 3, requires_grad=True), torch.randn(2, 3, 3)

    def derivatives(gram):
        (first,) = torch.autograd.grad((gram(z) * weights).sum(), z)
        (again,) = torch.autograd.grad((gram(z) * weights).sum(), z, create_graph=True)
        return first, torch.autograd.grad(again.square().sum(), z)[0]

    torch.testing.assert_close(derivatives(products.gram), derivatives(lambda y: y.mT @ y))


@pytest.mark.parametrize("rows", [1, 3, 4, 10])
def test_the_rows_products_are_the_same_in_blocks(rows, monkeypatch):
    monkeypatch.setattr(products, "BLOCK_ROWS", 3)
    x = torch.randn(rows, 7)
    torch.testing.assert_close(products.row_products(x), x @ x.T)
