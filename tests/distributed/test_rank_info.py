from sparkseq.distributed.rank_info import RankInfo
from sparkseq.distributed.rendezvous import Rendezvous


def test_local_and_cross_ranks_follow_from_the_hosts():
    hosts, rendezvous = ["a", "b", "a", "c", "b"], Rendezvous("a", 1, "")
    places = [RankInfo(rank=rank, hosts=hosts, rendezvous=rendezvous) for rank in range(5)]
    assert [(rank_info.local_rank, rank_info.local_size) for rank_info in places] == [
        (0, 2),
        (0, 2),
        (1, 2),
        (0, 1),
        (1, 2),
    ]
    assert (places[3].counterparts, places[4].counterparts) == ([0, 1, 3], [2, 4])
