"""Stands in for the parts of a transformers model that see more than one token.

All that a model remembers passes through its cache. The cache here holds nothing, and knows only
the states that a layer of ours keeps instead, so a model with any other state is refused.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from npu_engine.compiler.rows.graph import UntraceableError
from npu_engine.device.ops.recurrence import MAX_TAPS
from npu_engine.models.families.traced import INDEXER_BUDGETS
from npu_engine.models.family import activation_named
from npu_engine.models.spec import AttentionSpec
from npu_engine.models.towers.vision import Vision
from npu_engine.models.traced.layers import CausalConv, LinearAttention, PagedAttention
from npu_engine.models.traced.recorder import Recorder

# Stand-ins are the whole process's, so engines that load at once must take turns.
RUNNING_A_MODULE = threading.Lock()

_IMPLEMENTATION = "npuserve_traced"
# Tensors that models pass to attention for other implementations, and that eager attention ignores.
_IGNORED = ("position_ids", "cache_position", "input_ids", "mm_token_type_ids", "padding_mask")


class Mixers:
    """It is also the model's cache, for one token at `position`."""

    is_compileable = False
    is_initialized = True
    is_sliding = ()

    def __init__(
        self, recorder: Recorder, position: Tensor, context: int, vision: Vision | None
    ) -> None:
        self._recorder, self._position, self._context = recorder, position, context
        self._windows: dict[int, int] = {}  # By the address of the mask that stands for each.
        self._writers: dict[tuple[bytes, int], PagedAttention] = {}
        self._only_windows_look_ahead = bool(vision and vision.only_windows_look_ahead)
        self._awaits_attention = False

    @contextmanager
    def standing_in(self, model: Any) -> Iterator[None]:
        interfaces: dict[Any, Callable[..., Any]] = {
            AttentionInterface: self._attention,
            AttentionMaskInterface: self._mask,
            ExpertsInterface: self._experts,
        }
        # transformers has no interface for these, but calls them alike in every model.
        functions: dict[str, Callable[..., Any]] = {
            "causal_conv1d_forward": self._convolution,
            "torch_chunk_gated_delta_rule": self._delta_rule,
            "chunk_kimi_delta_attention": self._delta_rule,
            "mamba2_scan_forward": self._mamba2,
            "create_compression_mask": lambda **_: None,
            "build_attention_mask_from_topk": lambda *_, **__: None,
        }
        with RUNNING_A_MODULE, ExitStack() as stack:
            for interface, function in interfaces.items():
                stack.enter_context(
                    patch.dict(interface._global_mapping, {_IMPLEMENTATION: function})
                )
            for source in {sys.modules[type(each).__module__] for each in model.modules()}:
                for name in functions.keys() & vars(source):
                    stack.enter_context(patch.object(source, name, functions[name]))
            for module in model.modules():
                if type(module).__name__.endswith("Indexer") and self._picks_all(model):
                    module.forward = lambda *_, **__: torch.zeros(1, 1, 1, dtype=torch.int32)
                if hasattr(module, "warn_if_padding_and_no_attention_mask"):
                    module.warn_if_padding_and_no_attention_mask = lambda *_: None
                if hasattr(getattr(module, "config", None), "_attn_implementation"):
                    module.config._attn_implementation = _IMPLEMENTATION
                    module.config._experts_implementation = _IMPLEMENTATION
            try:
                yield
            except UntraceableError as error:
                if not isinstance(error, _UnknownStateError):
                    self._check_attended()  # If so, that is the cause.
                raise
        self._check_attended()

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self._check_attended()
        self._awaits_attention = True
        return keys, values

    def get_seq_length(self, *_: Any, **__: Any) -> Tensor:
        return self._position

    get_query_offset = get_seq_length

    def get_mask_sizes(self, *_: Any) -> tuple[int, int]:
        return self._context, 0

    def get_recurrent_state(self, *_: Any, **__: Any) -> None:
        return None

    def get_recurrent_states_to_keep(self, *_: Any) -> int:
        return 0

    def update_recurrent_state(self, state: Tensor | None, *_: Any, **__: Any) -> None:
        if state is not None:
            raise UntraceableError("it has a kind of recurrence that the device lacks")

    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownStateError(f"it keeps a kind of state that the device lacks ({name})")

    def _picks_all(self, model: Any) -> bool:
        """Whether the context is so short that an indexer, which picks tokens, need not run."""
        text = model.config.get_text_config(decoder=True)
        return any(self._context <= (getattr(text, name, None) or 0) for name in INDEXER_BUDGETS)

    def _check_attended(self) -> None:
        if self._awaits_attention:
            raise UntraceableError("it computes attention without transformers' interface")

    def _mask(self, mask_function: Callable[..., Tensor], **_: Any) -> Tensor:
        """Finds the window by asking what a few queries see. The result only stands for it."""
        context, zero = self._context, torch.zeros(1, 1, dtype=torch.int64)
        keys, queries = torch.arange(context)[None], torch.linspace(0, context - 1, 5).long()
        seen = mask_function(zero, zero, queries[:, None], keys).expand(len(queries), context)
        window, distances = int(seen[-1].sum()), queries[:, None] - keys
        if not torch.equal(seen, (distances >= 0) & (distances < window)):
            raise UntraceableError("its attention is neither causal nor a sliding window")
        mask = torch.zeros(1, 1, 1, 1)
        self._windows[self._recorder.addresses(mask).item()] = window if window < context else 0
        return mask

    def _attention(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        indices: Tensor | None = None,
        **others: Any,
    ) -> tuple[Tensor, None]:
        """Each is [1, heads, 1, head dim]. `s_aux` are sinks, and `indices` an indexer's picks."""
        recorder, self._awaits_attention = self._recorder, False
        if extra := [n for n, x in others.items() if torch.is_tensor(x) and n not in _IGNORED]:
            raise UntraceableError(f"its attention takes a {extra[0]}")
        if (query.shape[0], query.shape[2], key.shape[2]) != (1, 1, 1):
            raise UntraceableError("its attention sees more than the sequence's tokens")
        if indices is not None and recorder.values(indices) is None:
            raise UntraceableError("its attention is sparse")
        window = self._window_of(attention_mask, others.get("sliding_window") or 0)
        dim = max(query.shape[-1], value.shape[-1])
        spec = AttentionSpec(
            heads=query.shape[1],
            kv_heads=key.shape[1],
            head_dim=dim,
            scale=float(query.shape[-1] ** -0.5 if scaling is None else scaling),
            window=window,
            softcap=softcap or 0.0,
        )
        operands = [pad(x, (0, dim - x.shape[-1])) for x in (query, key, value)]
        kv = (recorder.addresses(key).tobytes() + recorder.addresses(value).tobytes(), window)
        sinks, writer = recorder.stored(s_aux), self._writers.get(kv)
        looks_ahead = bool(others.get("sliding_window")) or not self._only_windows_look_ahead
        layer = recorder.make(PagedAttention, spec, self._context, sinks, writer, looks_ahead)
        self._writers.setdefault(kv, layer)
        mixed = recorder.call(layer.run, (1, 1, spec.heads, dim), *operands)
        return mixed[..., : value.shape[-1]].contiguous(), None

    def _window_of(self, mask: Tensor | None, stated: int) -> int:
        if mask is None:
            return stated if stated < self._context else 0
        if (window := self._windows.get(self._recorder.addresses(mask).flat[0])) is None:
            raise UntraceableError("it adds a bias of its own to attention's scores")
        return window

    def _experts(self, module: Any, x: Tensor, ids: Tensor, shares: Tensor) -> Tensor:
        def project(name: str, x: Tensor) -> Tensor:
            weight = getattr(module, name)
            bias = getattr(module, f"{name}_bias") if module.has_bias else None
            return self._recorder.expert_linear(x, ids, weight, bias, module.is_transposed)

        x = x.expand(ids.numel(), -1)
        if module.has_gate:
            hidden = module._apply_gate(project("gate_up_proj", x))
        else:
            hidden = module.act_fn(project("up_proj", x))
        results = project("down_proj", hidden)
        if module.has_post_expert_norm:
            results = module._apply_post_expert_norm(results, ids.flatten())
        return (results * shares.reshape(-1, 1)).sum(0, keepdim=True)

    def _convolution(
        self, conv: Any, x: Tensor, *_: Any, activation: str | None = None, **options: Any
    ) -> Tensor:
        """`x` is [1, channels, 1]."""
        if options.get("dilation", 1) != 1 or not 2 <= conv.weight.shape[-1] <= MAX_TAPS:
            raise UntraceableError(f"its convolution is dilated, or not of 2 to {MAX_TAPS} taps")
        recorder, name = self._recorder, activation_named(activation) if activation else "identity"
        layer = recorder.make(CausalConv, *map(recorder.stored, (conv.weight, conv.bias)), name)
        return recorder.call(layer.run, x.shape, x)

    def _delta_rule(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        g: Tensor,
        beta: Tensor,
        use_qk_l2norm_in_kernel: bool = False,
        **_: Any,
    ) -> tuple[Tensor, None]:
        """Each is [1, 1, heads, ...], and `g` is the decay's logarithm."""
        if use_qk_l2norm_in_kernel:
            query, key = (x * (x.square().sum(-1, True) + 1e-6).rsqrt() for x in (query, key))
        return self._recur(value, key, query * key.shape[-1] ** -0.5, g.exp(), beta), None

    def _mamba2(
        self, mixer: Any, x: Tensor, keys: Tensor, queries: Tensor, dt: Tensor, *_: Any, **__: Any
    ) -> Tensor:
        """Mamba calls the keys B, and the queries C."""
        step = softplus(dt + mixer.dt_bias).clamp(*mixer.time_step_limit)
        x = x.view(1, 1, mixer.num_heads, -1)
        keys, queries = (each.view(1, 1, mixer.n_groups, -1) for each in (keys, queries))
        mixed = self._recur(x * step[..., None], keys, queries, (-mixer.A_log.exp() * step).exp())
        return torch.flatten(mixed + x * mixer.D[:, None], 2)

    def _recur(self, values: Tensor, keys: Tensor, *others: Tensor) -> Tensor:
        *_, heads, columns = values.shape
        layer = self._recorder.make(LinearAttention, heads, keys.shape[-1], columns)
        return self._recorder.call(layer.run, values.shape, values, keys, *others)


class _UnknownStateError(UntraceableError, AttributeError):
    """A model may also only be asking whether the cache has something."""
