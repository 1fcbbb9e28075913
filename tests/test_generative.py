"""The real loading and calling code, on tiny models with random weights."""

import json
import string
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import blob_detector, blobs, table
from test_runners import Step

import whymap
from whymap.errors import ModelError

pytestmark = pytest.mark.filterwarnings("ignore")
PICTURE = blobs((160, 160), [(80, 80)])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch.manual_seed(0)


def tiny_pipeline(family, folder):
    import diffusers as d
    import transformers as t

    words = ["<|startoftext|>", "<|endoftext|>", *string.ascii_lowercase]
    (folder / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = t.CLIPTokenizer.from_pretrained(folder, model_max_length=77)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "vocab_size": 40}
    text = t.CLIPTextConfig(num_attention_heads=2, projection_dim=8, **sizes)
    levels = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    vae = d.AutoencoderKL(block_out_channels=[4] * 4, norm_num_groups=2, shift_factor=0.0, **levels)
    parts = {"vae": vae, "tokenizer": tokenizer, "text_encoder": t.CLIPTextModel(text)}
    if family == "flux":
        second = t.T5EncoderModel(t.T5Config(vocab_size=40, d_model=8, d_ff=8, num_layers=1))
        heads = {"attention_head_dim": 6, "num_attention_heads": 1, "axes_dims_rope": (2, 2, 2)}
        widths = {"in_channels": 16, "joint_attention_dim": 8, "pooled_projection_dim": 8}
        transformer = d.FluxTransformer2DModel(num_layers=1, num_single_layers=0, **heads, **widths)
        more = {"text_encoder_2": second, "tokenizer_2": tokenizer, "transformer": transformer}
        return d.FluxPipeline(scheduler=d.FlowMatchEulerDiscreteScheduler(), **parts, **more)
    unet = {"sample_size": 8, "in_channels": 9, "block_out_channels": [8], "norm_num_groups": 2}
    unet |= {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    parts["scheduler"] = d.PNDMScheduler(steps_offset=1, skip_prk_steps=True)
    if family == "stable-diffusion":
        parts |= {"safety_checker": None, "feature_extractor": None}
        network = d.UNet2DConditionModel(cross_attention_dim=8, **unet)
        return d.StableDiffusionInpaintPipeline(unet=network, **parts)
    unet |= {"addition_embed_type": "text_time", "addition_time_embed_dim": 2}
    unet |= {"projection_class_embeddings_input_dim": 20, "cross_attention_dim": 16}
    parts |= {"text_encoder_2": t.CLIPTextModelWithProjection(text), "tokenizer_2": tokenizer}
    return d.StableDiffusionXLInpaintPipeline(unet=d.UNet2DConditionModel(**unet), **parts)


def changed_box(result):
    rows, columns = np.nonzero((result.read("edited") != PICTURE).any(0))
    return min(rows.min(), columns.min()), max(rows.max(), columns.max())


@pytest.mark.parametrize("family", ["stable-diffusion", "sdxl", "flux"])
def test_diffusion_paints_only_the_mask(tmp_path, monkeypatch, family):
    from whymap.engine.inpainting import generative

    monkeypatch.setitem(
        generative.PUBLISHED, "flux", ("", 64, None)
    )  # its side is not in its files
    tiny_pipeline(family, tmp_path).save_pretrained(tmp_path / "weights")
    options = {"inpainter": family, "inpainter_weights": tmp_path / "weights", "inference_steps": 2}
    options["model"] = blob_detector(tmp_path)
    first, last = changed_box(whymap.counterfactual(PICTURE, edit="replace", **options))
    assert 62 <= first <= 68 and 91 <= last <= 97
    if family == "stable-diffusion":
        result = whymap.counterfactual(PICTURE, edit="background", **options)
        assert len({row["environment"] for row in table(result.files["effects"])}) == 15


def test_lama(tmp_path):
    class Whitener(Step):
        def forward(self, image, mask):
            return 255 * (image * (1 - mask) + mask)

    example = torch.zeros(1, 3, 64, 64), torch.zeros(1, 1, 64, 64)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Whitener(None), example, tmp_path / "lama_fp32.onnx", dynamo=False)
    options = {"inpainter": "lama", "inpainter_weights": tmp_path, "model": blob_detector(tmp_path)}
    result = whymap.counterfactual(PICTURE, **options)
    assert result.read("edited")[:, 72:88, 72:88].min() > 240 and result.record["flip_rate"] == 1


def test_sam_encodes_a_tile_once(tmp_path, monkeypatch):
    import transformers as t

    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_dim": 8}
    vision |= {"global_attn_indexes": []}
    config = t.SamConfig(vision_config=vision, mask_decoder_config={"mlp_dim": 8})
    t.SamModel(config).save_pretrained(tmp_path / "sam")
    t.SamProcessor(t.SamImageProcessor()).save_pretrained(tmp_path / "sam")
    calls, encode = [], t.SamModel.get_image_embeddings
    monkeypatch.setattr(
        t.SamModel, "get_image_embeddings", lambda *a: calls.append(1) or encode(*a)
    )
    picture, model = blobs((160, 160), [(40, 40), (120, 120)]), blob_detector(tmp_path)
    result = whymap.counterfactual(picture, model=model, mask="sam", sam_model=tmp_path / "sam")
    assert result.record["count"] == 2 and len(calls) == 1


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    options = {"model": blob_detector(tmp_path), "inpainter": "sdxl", "inpainter_weights": tmp_path}
    with pytest.raises(ModelError, match="give a folder with its safetensors"):
        whymap.counterfactual(PICTURE, **options)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(ModelError, match="generative extra"):
        whymap.counterfactual(PICTURE, **options)
