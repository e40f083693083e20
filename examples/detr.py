"""DETR (Carion et al., 2020) in array code, from weights named as on the Hugging Face hub."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from resnet import ResNet, relu

from cuvision import nn

_BACKBONE = "model.backbone.conv_encoder.model."


class Detr:
    """`xp` is NumPy or CuPy, and `config` is the model's config.json."""

    def __init__(self, xp: ModuleType, weights: Mapping[str, Any], config: Mapping[str, Any]):
        self.xp, self.config = xp, config
        self.weights = {name: xp.asarray(array) for name, array in weights.items()}
        self.backbone = ResNet(
            {name.removeprefix(_BACKBONE): array for name, array in self.weights.items()}
        )

    def __call__(self, image: Any) -> tuple[Any, Any]:
        """From [1, H, W, 3], each query's class scores, and its cxcywh box on a scale of 1."""
        projection = self._parameters("model.input_projection")
        features = nn.conv2d(self.backbone(image), *projection, layout="NHWC")[0]
        places = self._encode_places(*features.shape)
        memory = features.reshape(places.shape)
        for layer in range(self.config["encoder_layers"]):
            name = f"model.encoder.layers.{layer}"
            memory = self._attend(f"{name}.self_attn", memory, places, memory, places)
            memory = self._feed_forward(name, memory)

        queries = self.weights["model.query_position_embeddings.weight"]
        found = self.xp.zeros_like(queries)
        for layer in range(self.config["decoder_layers"]):
            name = f"model.decoder.layers.{layer}"
            found = self._attend(f"{name}.self_attn", found, queries, found, queries)
            found = self._attend(f"{name}.encoder_attn", found, queries, memory, places)
            found = self._feed_forward(name, found)
        boxes = found = self._normalise("model.decoder.layernorm", found)

        for layer in range(2):
            boxes = relu(self._linear(f"bbox_predictor.layers.{layer}", boxes))
        boxes = 1 / (1 + self.xp.exp(-self._linear("bbox_predictor.layers.2", boxes)))
        scores = self._softmax(self._linear("class_labels_classifier", found))
        return scores[:, :-1], boxes  # the last class is "nothing"

    def _encode_places(self, height: int, width: int, channels: int) -> Any:
        """Sines and cosines of each pixel's y, and then of its x."""
        xp, count = self.xp, channels // 4
        rates = 2 * xp.pi / 10_000 ** (xp.arange(count) / count)
        shares = (xp.indices((height, width)) + 1) / xp.asarray([height, width])[:, None, None]
        angles = shares.transpose(1, 2, 0)[..., None] * rates
        waves = xp.stack([xp.sin(angles), xp.cos(angles)], axis=-1)
        return waves.reshape(-1, channels).astype(xp.float32)

    def _attend(self, name: str, tokens: Any, places: Any, others: Any, their_places: Any) -> Any:
        def heads(projection: str, values: Any) -> Any:
            values = self._linear(f"{name}.{projection}_proj", values)
            count = self.config["encoder_attention_heads"]
            return values.reshape(len(values), count, -1).transpose(1, 0, 2)

        queries, keys = heads("q", tokens + places), heads("k", others + their_places)
        queries *= queries.shape[2] ** -0.5
        attention = self._softmax(self.xp.matmul(queries, keys.transpose(0, 2, 1)))
        mixed = self.xp.matmul(attention, heads("v", others)).transpose(1, 0, 2)
        update = self._linear(f"{name}.out_proj", mixed.reshape(tokens.shape))
        return self._normalise(f"{name}_layer_norm", tokens + update)

    def _feed_forward(self, name: str, tokens: Any) -> Any:
        update = self._linear(f"{name}.fc2", relu(self._linear(f"{name}.fc1", tokens)))
        return self._normalise(f"{name}.final_layer_norm", tokens + update)

    def _parameters(self, name: str) -> tuple[Any, Any]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _linear(self, name: str, tokens: Any) -> Any:
        weight, bias = self._parameters(name)
        return self.xp.matmul(tokens, weight.T) + bias

    def _normalise(self, name: str, tokens: Any) -> Any:
        weight, bias = self._parameters(name)
        centred = tokens - tokens.mean(axis=1, keepdims=True)
        return (
            centred / self.xp.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5) * weight + bias
        )

    def _softmax(self, logits: Any) -> Any:
        """In place."""
        logits -= logits.max(axis=-1, keepdims=True)
        self.xp.exp(logits, out=logits)
        logits /= logits.sum(axis=-1, keepdims=True)
        return logits
