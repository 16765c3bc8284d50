"""Fetches a model folder from Hugging Face, for names that cannot be local paths."""

import difflib
import re
from pathlib import Path

from mvitedge.checkpoints.model_folders import CONFIG, PROCESSOR_CONFIG, WEIGHTS_FILES, read_config
from mvitedge.errors import InputError, SetupError, first_line
from mvitedge.progress import stage
from mvitedge.quiet import quiet_libraries

EXPLICIT_PREFIX = "hf:"
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar", ".pkl", ".onnx", ".zip", ".json")


def hub_id(name: str) -> str | None:
    """The Hugging Face id in `name`, unless it could be a mistyped path: those must not leave the machine."""
    if name.startswith(EXPLICIT_PREFIX):
        return name.removeprefix(EXPLICIT_PREFIX)
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*/\w[\w.-]*", name, re.ASCII):
        return None
    owner, model = name.split("/")
    if difflib.get_close_matches(Path(model).suffix.lower(), _FILE_SUFFIXES, cutoff=0.8):
        return None
    folders = [entry.name for entry in Path().iterdir() if entry.is_dir()]
    similar = difflib.get_close_matches(owner, folders)
    return None if owner in folders or any(Path(folder, model).exists() for folder in similar) else name


def download(repository: str) -> Path:
    """The cached folder that holds the repository's config files and weights."""
    with stage(f"Fetching {repository}"), quiet_libraries():
        config = _fetch(repository, CONFIG)
        if config is None:
            raise InputError(f"{repository} has no {CONFIG}. Give a model saved by timm or transformers.")
        if "architecture" not in read_config(config, repository):  # also refuses other models before their weights
            _fetch(repository, PROCESSOR_CONFIG)
        any(_fetch(repository, name) for name in WEIGHTS_FILES)
    return config.parent


def _fetch(repository: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated. Accept its terms on Hugging Face, then run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{repository} is neither a local path nor a public Hugging Face model. Check the name, "
            "or run `hf auth login`."
        ) from error
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub client's own errors, and those of the HTTP library beneath it
        raise SetupError(
            f"Cannot fetch {repository} from Hugging Face ({first_line(error.__cause__ or error)[:120]}). "
            "Check the name and the connection, or give a local folder."
        ) from error
