"""/v1/images/generations and /v1/images/edits"""

import time
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, File, UploadFile
from fastapi.routing import APIRoute
from PIL import ImageOps
from PIL.Image import Image
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from npu_engine import DrawingParams, InvalidRequestError
from npu_server.api.bridge import Bridge, BridgeDependency
from npu_server.api.media import Media, as_base64
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import JobReply
from npu_server.api.openai.schemas.queued import QueuedBody
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)

_FIELD_NAMES = {"steps": "num_inference_steps", "guidance": "guidance_scale"}


class ImageBody(QueuedBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "background": ("auto", "opaque"),
        "input_fidelity": (),
        "output_compression": (),
        "partial_images": (0, "0"),
        "quality": ("auto", "standard"),
        "stream": (False, "false"),
        "style": (),
    }

    prompt: str
    negative_prompt: str | None = None
    n: int | None = None
    size: str | None = Field(None, description="auto, or the model's own, such as 1024x1024.")
    seed: int | None = None
    num_inference_steps: int | None = Field(None, description="20 by default.")
    guidance_scale: float | None = Field(None, description="5 by default.")
    response_format: Literal["b64_json"] | None = None
    output_format: Literal["png", "jpeg", "webp"] | None = None


class ImageEditForm(ImageBody):
    image: UploadFile
    mask: UploadFile | None = Field(None, description="Transparent, or else white, where to paint.")
    strength: float | None = Field(None, description="0.3 by default, or 1 with a mask.")

    @model_validator(mode="before")
    @classmethod
    def _read_form(cls, fields: Any) -> Any:
        if "image[]" in fields:
            raise InvalidRequestError("Send one image, and not a list.", "image")
        return {name: value for name, value in fields.items() if value != ""}

    @property
    def has_files(self) -> bool:
        return True


class ImageEntry(TypedDict):
    b64_json: str


class ImagesReply(TypedDict):
    created: int
    data: list[ImageEntry]
    output_format: str
    size: str


@router.post("/v1/images/generations", response_model=ImagesReply)
@with_model("draw")
def create_image(body: ImageBody, bridge: BridgeDependency) -> JobReply:
    """Images from a text."""
    return _draw(body, bridge)


@with_model("draw")
def create_image_edit(form: Annotated[ImageEditForm, File()], bridge: BridgeDependency) -> JobReply:
    """Images from another and a text. With a mask, or transparent parts, only those are painted."""
    media = Media(bridge.limits, "image")
    with media.reading(1 + bool(form.mask)):
        data = form.image.file.read()
        image = media.image(data)
        with naming({"image": "mask"}):
            mask = _read_mask(media, form.mask.file.read()) if form.mask else _holes(media, data)
        return _draw(form, bridge, form.strength, image, mask)


# A form, and so not a `JsonRoute`.
router.add_api_route(
    "/v1/images/edits",
    create_image_edit,
    methods=["POST"],
    response_model=ImagesReply,
    route_class_override=APIRoute,
)


def _holes(media: Media, data: bytes) -> Image | None:
    """White where an image is transparent, if it is anywhere."""
    holes = ImageOps.invert(media.image(data, opacity=True))
    return holes if holes.getbbox() else None


def _read_mask(media: Media, data: bytes) -> Image:
    """OpenAI's masks are transparent where to paint, and diffusers' are white."""
    return _holes(media, data) or media.image(data)


def _draw(
    body: ImageBody,
    bridge: Bridge,
    strength: float | None = None,
    image: Image | None = None,
    mask: Image | None = None,
) -> JobReply:
    queueing, model = body.queueing(bridge.limits), bridge.engine.diffusion_model(body.model)
    size, form = f"{model.side}x{model.side}", body.output_format or "png"
    if body.size not in (None, "auto", size):
        raise InvalidRequestError(f"{model.name} is compiled for the size {size} alone.", "size")
    given: dict[str, Any] = {
        name: getattr(body, _FIELD_NAMES.get(name, name))
        for name in ("negative_prompt", "n", "seed", *_FIELD_NAMES)
    }
    with naming(_FIELD_NAMES):
        params = DrawingParams(
            strength=strength, **{n: v for n, v in given.items() if v is not None}
        )
        job = model.draw(body.prompt, params, image=image, mask=mask)

    def render() -> ImagesReply:
        data: list[ImageEntry] = [{"b64_json": as_base64(each, form)} for each in job.result()]
        return {"created": int(time.time()), "data": data, "output_format": form, "size": size}

    return JobReply(bridge, queueing, job, render)
