"""Which nodes of a graph each GPU backend lacks, as far as that can be told without it."""

from .network import Graph, Node

# The operators of opset 19 that TensorRT's parser has no importer for.
NOT_IN_TENSORRT = {
    *("Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad"),
    *("Col2Im", "Compress", "ConvInteger", "DFT", "DeformConv", "Det", "DynamicQuantizeLinear"),
    *("MatMulInteger", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial", "QLinearConv"),
    *("NegativeLogLikelihoodLoss", "QLinearMatMul", "SoftmaxCrossEntropyLoss", "StringNormalizer"),
    *("TfIdfVectorizer", "Unique"),
}
_LARGEST_TOP_K = 3840
_MOST_AXES = 8


def lacking_in_tensorrt(graph: Graph) -> list[Node]:
    def lacks(node: Node) -> bool:
        shape = graph.shapes[node.output]
        match node.op:
            case "TopK":
                return shape[node.attributes["axis"]] > _LARGEST_TOP_K
            case "MaxPool":
                return node.is_later_result or set(node.attributes["dilations"]) != {1}
            case "ScatterND" | "ScatterElements":
                return node.attributes.get("reduction", "none") != "none"
        return node.op in NOT_IN_TENSORRT or len(shape) > _MOST_AXES

    return list(filter(lacks, graph.nodes))


def lacking_in_pytorch(graph: Graph) -> list[Node]:
    from .in_torch import operation

    return [node for node in graph.nodes if operation(graph, node) is None]
