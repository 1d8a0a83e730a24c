"""Brings a forecaster onto the device."""

from collections.abc import Mapping

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Segment
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.decoder import Decoder
from npu_engine.models.forecaster import Forecaster
from npu_engine.models.spec import ModelSpec
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.slots import Slots
from npu_engine.tasks.forecasting.model import ForecastModel
from npu_engine.tasks.forecasting.task import ForecastTask
from npu_engine.tasks.generation.loader import DecoderLoader
from npu_engine.tasks.generation.programs import decode_buckets, encoder_program
from npu_engine.tasks.job import Task
from npu_engine.tasks.origin import Origin
from npu_engine.tasks.segments import INT, body_segment, vectors
from npu_engine.tasks.served import ServedModel


class ForecastLoader(DecoderLoader):
    def prepare(self) -> None:
        """It has no tokenizer."""

    def _decoder(self, origin: Origin, spec: ModelSpec) -> Decoder:
        if min(origin.model_config.lags_sequence) < 1:
            raise ValueError("its lags must be at least 1")
        return Forecaster(spec)

    def _programs(self) -> list[Program]:
        network, spec = self.network, self.network.spec
        assert spec.encoder is not None
        given = {"features": vectors(spec.features), "positions": INT}
        segments = [
            Segment(network, "embed", given, ["embeddings"]),
            body_segment(network, "body", spec, self.kv.table_widths),
            Segment(network, "head", {"hidden": vectors(spec.width)}, ["parameters"]),
        ]
        buckets = decode_buckets(self.config)
        steps = [link(f"decode_{rows}", segments, {"batch": rows, "tokens": 1}) for rows in buckets]
        return [*steps, encoder_program(network, spec.encoder)]

    def _task(
        self,
        programs: Mapping[str, LoadedProgram],
        groups: list[PagedCache | Slots],
        scratch: Mapping[str, int],
    ) -> Task:
        return ForecastTask(
            programs, groups, self.kv.table_widths, scratch, self.config.max_num_seqs
        )

    def _model(self, context: int) -> ServedModel:
        names = (f"categories.{index}.weight" for index in range(len(self.network.spec.categories)))
        tables = [self.compiled.read(name).numpy().copy() for name in names]
        return ForecastModel(self.config.served_name, context, self.origin.model_config, tables)
