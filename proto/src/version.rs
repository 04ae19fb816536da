//! The one rule for the versions of stored formats.

use crate::{Error, Result};

/// Refuses `subject` unless its format version is the `known` one.
#[inline]
pub fn check_version(subject: &str, found: u32, known: u32) -> Result<()> {
    if found == known {
        return Ok(());
    }
    Err(Error::corrupt(format!(
        "{subject} has format version {found}, and this build reads version {known}"
    )))
}
