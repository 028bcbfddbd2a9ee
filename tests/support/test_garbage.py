import gc

import pytest

from clinfit.support.garbage import RARELY, rare_collections


@pytest.mark.parametrize(("usual", "inside"), [(700, RARELY), (0, 0)])
def test_the_callers_threshold_is_restored(usual, inside):
    before = gc.get_threshold()
    gc.set_threshold(usual)
    try:
        with rare_collections(), rare_collections():
            assert gc.get_threshold()[0] == inside
        assert gc.get_threshold() == (usual, *before[1:])
    finally:
        gc.set_threshold(*before)
