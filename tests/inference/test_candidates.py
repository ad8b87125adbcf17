import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from multibox.inference.candidates import candidates
from multibox.ssd.settings import Suppression


@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 9)),
    levels=st.sampled_from([1, 3, 1000]),
    threshold=st.sampled_from([0, 0.5, 0.99]),
    wanted=st.sampled_from([None, 1, 5]),
    top_k=st.sampled_from([None, 2, 50]),
)
def test_each_part_is_just_what_passes_its_threshold(shape, levels, threshold, wanted, top_k):
    scores = (np.random.default_rng(0).integers(1, levels + 1, shape) / levels).astype(np.float32)
    parts = list(candidates(scores, threshold, Suppression(top_k=top_k, keep_top_k=wanted)))
    cuts = [part.threshold for part in parts]
    assert cuts == sorted(cuts, reverse=True)
    assert cuts[-1:] == ([threshold] if scores.max() > threshold else [])
    for cut, priors, classes in parts:
        passing = np.argwhere(scores > cut)
        assert len(passing)
        assert priors.tolist() == sorted(set(passing[:, 0]))
        assert classes.tolist() == sorted(set(passing[:, 1]))
