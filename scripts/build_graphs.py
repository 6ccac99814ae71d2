"""Rebuilds the weightless graphs that the package ships. Run it after any change to a network's `estimate`."""

from oct_despeckle import workflows
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.inference.graphs import SHIPPED_GRAPHS, export_graph, shipped_path


def main() -> None:
    default, scheduler = workflows.build(["train"], ["network_def", "scheduler"])
    # Models that were adapted with release 0.2.0 have its network.
    earlier = CompactUNet(scheduler=scheduler, channels=(32, 32, 48, 64), num_res_blocks=(0, 1, 1, 1), neighbours=4)
    graphs = {shipped_path(network): export_graph(network.eval()).SerializeToString() for network in (default, earlier)}
    SHIPPED_GRAPHS.mkdir(exist_ok=True)
    for stale in SHIPPED_GRAPHS.glob("*.onnx"):
        stale.unlink()
    for path, graph in graphs.items():
        path.write_bytes(graph)
        print(f"{path.name}: {len(graph) // 1000} kB")


if __name__ == "__main__":
    main()
