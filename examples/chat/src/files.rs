//! Where a model's files come from: a folder, or the Hugging Face Hub by way of its cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::api::tokio::{ApiBuilder, ApiError, ApiRepo};
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

pub enum Files {
    Folder(PathBuf),
    Hub { name: String, repository: Box<ApiRepo>, runtime: Runtime },
}

impl Files {
    /// `model` is a folder, or else a name on the Hub.
    pub fn open(model: &Path) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let name = model.to_string_lossy().into_owned();
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_alphanumeric())
                && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        ensure!(
            name.split('/').count() <= 2 && name.split('/').all(is_word) && !model.exists(),
            "`{name}` is neither a folder nor a model's name, such as `owner/model`"
        );
        let api =
            ApiBuilder::from_env().with_progress(true).build().context("cannot reach the Hub")?;
        Ok(Self::Hub { repository: api.model(name.clone()).into(), name, runtime: Runtime::new()? })
    }

    /// The path of a file, if the model has it.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.exists())),
            Self::Hub { name, repository, runtime } => match runtime.block_on(repository.get(file))
            {
                Ok(path) => Ok(Some(path)),
                Err(ApiError::RequestError(error))
                    if error.status() == Some(StatusCode::NOT_FOUND) =>
                {
                    Ok(None)
                }
                Err(error) => {
                    Err(error).with_context(|| format!("cannot fetch {file} of `{name}`"))
                }
            },
        }
    }

    pub fn get(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| match self {
            Self::Folder(folder) => format!("{} has no {file}", folder.display()),
            Self::Hub { name, .. } => format!("the Hub has no {file} for `{name}`"),
        })
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The bytes of a text file, without the mark that some editors put first.
pub fn read_text(path: &Path) -> Result<Vec<u8>> {
    let bytes = read(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read_text(path)?)
        .with_context(|| format!("{} is damaged", path.display()))
}
