"""The methods that a model file can name. `geometry` has no model, and always runs."""

from typing import Dict, Type

from blepos_edge.positioning.methods.autoencoder import Autoencoder
from blepos_edge.positioning.methods.cnn_attention import CnnAttention
from blepos_edge.positioning.methods.fusion import Fusion
from blepos_edge.positioning.methods.method import LearnedMethod

LEARNED_METHODS: Dict[str, Type[LearnedMethod]] = {
    method.name: method for method in (Fusion, CnnAttention, Autoencoder)
}
