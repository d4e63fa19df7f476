"""A long test runs twice: small with every suite, and at full size among the heavy ones."""

import pytest


def small_and_full(name, small, full):
    return pytest.mark.parametrize(name, [small, pytest.param(full, marks=pytest.mark.heavy)])
