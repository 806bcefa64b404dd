"""Backward passes on the GPU."""

from relax.training.test_gradient_pass import check_attending, check_convolutional


def test_a_convolutional_network(gpu):
    check_convolutional(target="cuda")


def test_attention_over_two_blocks_of_queries(gpu):
    check_attending(130, 133, target="cuda")
