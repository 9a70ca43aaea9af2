"""For `imports=`: gives the CPU of a real process, or of each rank, the stand-in for graphs."""

from support.graph_stand_in import Graph, give_cpu_graphs

give_cpu_graphs(setattr)
_replay = Graph.replay


def replay(graph):
    print("A graph is replayed.", flush=True)
    _replay(graph)


Graph.replay = replay
