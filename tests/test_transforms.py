import nibabel
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor
from monai.transforms import Compose, LoadImage, LoadImaged
from PIL import Image

from oct_despeckle import Despeckle, Despeckled, InputError, denoise, read, write


@pytest.fixture(scope="module")
def scans(eye):
    return eye.noisy[:5].astype(np.float32)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64, torch.bfloat16])
def test_a_tensor_comes_back_as_a_tensor(eye, dtype):
    tensor = torch.from_numpy(eye.noisy[0]).to(dtype)
    clean, error = denoise(tensor, uncertainty=True)
    assert (type(clean), clean.dtype, error.dtype, error.shape) == (torch.Tensor, dtype, torch.float32, tensor.shape)
    np.testing.assert_allclose(clean.float(), denoise(eye.noisy[0]), atol=1)


def test_axes_name_another_order(scans):
    np.testing.assert_allclose(denoise(scans.T, axes="wds").T, denoise(scans), atol=1e-3)
    with pytest.raises(InputError, match="names 2 axes"):
        denoise(scans, axes="dw")


def test_a_misspelt_setting_is_a_type_error(scans):
    with pytest.raises(TypeError, match="samplr"):
        denoise(scans, samplr="ddpm")


def test_a_volume_goes_from_file_to_file_with_its_geometry(scans, tmp_path):
    nibabel.save(nibabel.Nifti1Image(scans.T, np.diag([0.012, 0.004, 0.05, 1])), tmp_path / "in.nii")
    write(tmp_path / "out.nii", denoise(read(tmp_path / "in.nii")))
    written = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_allclose(written.get_fdata().T, denoise(scans), atol=1e-3)
    np.testing.assert_allclose(written.affine, np.diag([0.012, 0.004, 0.05, 1]), rtol=1e-6)


@pytest.mark.parametrize("channel_first", [False, True])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "rgb.png", "a.npy", "wds.nii", "sdw.nii"])
def test_the_transform_follows_a_stock_loader(scans, tmp_path, name, channel_first):
    path, source = tmp_path / name, scans if name.endswith(("npy", "nii")) else scans[0]
    if name.endswith(".npy"):
        np.save(path, source)
    elif name.endswith(".nii"):
        nibabel.save(nibabel.Nifti1Image(source.T if name == "wds.nii" else source, np.eye(4) * [2, 3, 4, 1]), path)
    else:
        Image.fromarray(source.astype(np.uint8)).convert("RGB" if name == "rgb.png" else "L").save(path)
    loaded = LoadImage(ensure_channel_first=channel_first, reader="PILReader" if source.ndim == 2 else None)(path)
    result = Despeckle()(loaded)
    assert isinstance(result, MetaTensor)
    assert (result.shape, result.dtype) == (loaded.shape, loaded.dtype)
    assert result.meta["filename_or_obj"] == str(path)
    assert torch.equal(result.affine, loaded.affine)
    grey = (result[0] if channel_first else result[..., 0] if name == "rgb.png" else result).numpy()
    np.testing.assert_allclose(grey if grey.shape == source.shape else grey.T, denoise(source), atol=0.01)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_it_runs_in_forked_workers_after_a_first_call(scans, tmp_path):
    Image.fromarray(scans[0].astype(np.uint8)).save(tmp_path / "a.png")
    pipeline = Compose([LoadImaged("image"), Despeckled("image", uncertainty_key="error", precision="float32")])
    data = Dataset([{"image": tmp_path / "a.png"}] * 2, pipeline)
    expected = data[0]
    (batch,) = DataLoader(data, batch_size=2, num_workers=1, multiprocessing_context="fork", timeout=60)
    for key in ("image", "image_error"):
        np.testing.assert_allclose(batch[key][1], expected[key], atol=0.01)
