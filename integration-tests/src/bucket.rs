//! A folder that serves as a bucket.

use std::path::{Path, PathBuf};

use humpyard_client::{Config, Location};
use tempfile::TempDir;

use crate::PATIENCE;

pub struct FolderBucket(TempDir);

impl Default for FolderBucket {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl FolderBucket {
    pub fn location(&self) -> Location {
        format!("file://{}", self.0.path().display()).parse().unwrap()
    }

    /// For a serverless client.
    pub fn config(&self) -> Config {
        Config { tasks: 2, timeout: PATIENCE, ..Config::serverless(self.location()) }
    }

    /// The files whose names have `part` in them. One that is being uploaded has a `#`.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        fn below(path: &Path) -> Vec<PathBuf> {
            match path.read_dir() {
                Ok(entries) => entries.flatten().flat_map(|entry| below(&entry.path())).collect(),
                Err(_) => path.is_file().then(|| path.to_owned()).into_iter().collect(),
            }
        }
        let mut files = below(self.0.path());
        files.retain(|file| file.file_name().unwrap().to_str().unwrap().contains(part));
        files.sort();
        files
    }
}
