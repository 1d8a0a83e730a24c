"""BERT, the RoBERTas, which are stored under its name, and nomic-bert."""

from gguf import PoolingType
from torch import Tensor

from npu_engine.weights.gguf.architectures import undo
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.architectures.rope import rope_parameters
from npu_engine.weights.gguf.metadata import UnsupportedError
from npu_engine.weights.gguf.names import Config, Module, in_layers, modules, unchanged

# By `tokenizer.ggml.model`, which is all that tells them from BERT.
_ROBERTAS = {"gpt2": ("roberta", "Roberta"), "t5": ("xlm-roberta", "XLMRoberta")}
_FIRST_POSITION = 2  # RoBERTa's. The converter drops the rows before it.
_LABELS = "classifier.output_labels"


def _after_unused_rows(_: Config, positions: Tensor) -> Tensor:
    return positions[[*[0] * _FIRST_POSITION, *range(len(positions))]]


def _embeddings(root: str) -> list[Module]:
    return modules(
        f"{root}.embeddings.word_embeddings",
        Module(f"{root}.embeddings.token_type_embeddings", undo.as_matrix),
    )


def _bert_modules(root: str) -> list[Module]:
    positions = unchanged if root == "bert" else _after_unused_rows
    return [
        *_embeddings(root),
        *modules(
            Module(f"{root}.embeddings.position_embeddings", positions),
            f"{root}.embeddings.LayerNorm",
        ),
        *in_layers(
            f"{root}.encoder.layer",
            *(f"attention.self.{part}" for part in ("query", "key", "value")),
            *("attention.output.dense", "attention.output.LayerNorm"),
            *("intermediate.dense", "output.dense", "output.LayerNorm"),
        ),
    ]


_CLASSIFIER = modules(
    Module("classifier.dense", stored=("cls",)),
    Module("classifier.out_proj.weight", undo.as_matrix, ("cls.output.weight",)),
    Module("classifier.out_proj.bias", stored=("cls.output.bias",)),
)
_NOMIC = [
    *_embeddings("nomic_bert"),
    *modules("nomic_bert.emb_ln"),
    *in_layers(
        "nomic_bert.encoder.layers",
        *("attn.Wqkv", "attn.out_proj", "norm1", "mlp.fc11", "mlp.fc12", "mlp.fc2", "norm2"),
    ),
]


def _like_bert(model: GgufModel, model_type: str, architecture: str) -> Config:
    model.keys.allow("attention.causal", False)
    model.keys.allow("attention.head_count_kv", model.heads)
    return model.sizes(model_type, architecture) | {
        "intermediate_size": model.mlp_width(),
        "type_vocab_size": (1, *model.shape("token_types.weight"))[-2],
        "layer_norm_eps": model.keys.positive("attention.layer_norm_epsilon"),
    }


def bert(model: GgufModel) -> Description:
    classifies = any(name.startswith("cls.") for name in model.tensors)
    model.keys.allow("attention.key_length", model.width // model.heads)
    model.keys.allow("attention.value_length", model.width // model.heads)
    model.check_size("position_embd.weight", 0, "context_length", model.keys.size("context_length"))
    model_type, prefix = _ROBERTAS.get(str(model.tokenizer_model), ("bert", "Bert"))
    config = _like_bert(model, model_type, f"{prefix}Model")
    if not classifies:
        model.keys.ignore(_LABELS)
    if model_type == "bert":
        if classifies:
            raise UnsupportedError(
                "is a BERT classifier, and llama.cpp's converter has left out its pooler"
            )
        return Description(config, _bert_modules("bert"))
    config["max_position_embeddings"] += _FIRST_POSITION
    config["pad_token_id"] = _FIRST_POSITION - 1
    if not classifies:
        return Description(config, _bert_modules("roberta"))
    model.keys.allow("pooling_type", PoolingType.RANK)
    count = (1, *model.shape("cls.output.weight"))[-2]
    labels = model.keys.array(_LABELS, str, count) if _LABELS in model.keys else None
    config |= {
        "architectures": [f"{prefix}ForSequenceClassification"],
        "id2label": dict(enumerate(labels or (f"LABEL_{n}" for n in range(count)))),
    }
    return Description(config, [*_bert_modules("roberta"), *_CLASSIFIER])


def nomic_bert(model: GgufModel) -> Description:
    head_dim = model.head_dim()
    model.keys.ignore(_LABELS)
    config = _like_bert(model, "nomic_bert", "NomicBertModel")
    config |= {"head_dim": head_dim, "rope_parameters": rope_parameters(model, head_dim)}
    return Description(config, _NOMIC)
