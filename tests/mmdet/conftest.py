"""This folder has no `__init__.py`: with one, it would be imported as `mmdet`, in place of the real package."""

import pytest
import torch


@pytest.fixture
def fixes():
    """For calling mmdet itself, which does not run here without art-od's fixes."""
    from art_od.estimators.mmdet import compat

    compat.import_mmdet()
    with compat.applied():
        yield


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a one-layer BERT that spells words out, apart from a few. GLIP needs its width to be 768."""
    import transformers

    folder = tmp_path_factory.mktemp("bert")
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", "person", "traffic", "light", "hot", "dog"]
    words += [*letters, *(f"##{letter}" for letter in letters)]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, intermediate_size=32)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def small_config(tmp_path_factory, tiny_bert):
    """Writes the named official config with fewer channels, layers and pixels, and gives its path."""
    from tests.mmdet.small_models import shrunk

    folder = tmp_path_factory.mktemp("configs")

    def write(name):
        if not (path := folder / f"{name}.py").exists():
            path.write_text("\n".join(f"{key} = {value!r}" for key, value in shrunk(name, tiny_bert).items()))
        return str(path)

    return write


@pytest.fixture(scope="session")
def picture():
    """(1, 3, 150, 211) in [0, 1]: odd, not square, and resized by every config."""
    from skimage.data import astronaut

    return torch.tensor(astronaut()[:300:2, :422:2]).permute(2, 0, 1)[None].contiguous() / 255
