import pytest
import torch

from tsmend.training.averaging import Averaging


def test_each_network_gets_the_share_of_its_tuning_that_suits_it_and_trying_one_changes_nothing():
    networks = [torch.nn.Linear(1, 1, bias=False) for _ in range(3)]
    for network in networks:
        torch.nn.init.constant_(network.weight, 2.0)
    averaging = Averaging(networks)
    for network in networks:
        torch.nn.init.constant_(network.weight, 6.0)

    def errors():
        return [abs(network.weight.item() - best) for network, best in zip(networks, (1.0, 4.2, 9.0), strict=True)]

    shares = averaging.choose(errors)
    assert shares == [0, 0.5, 1]
    assert [network.weight.item() for network in networks] == [6, 6, 6]
    averaging.apply(shares)
    assert [network.weight.item() for network in networks] == pytest.approx([2, 4, 6])
