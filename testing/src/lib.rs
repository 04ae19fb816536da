//! Golden files: committed samples of the stored formats, in the `golden/` folder of each crate.

use std::fmt::Display;
use std::path::Path;
use std::{env, fs};

/// The golden file `name` of the crate under test. With `WRITE_GOLDEN` set, it is `fresh` instead,
/// which is also written in its place.
pub fn golden(name: &str, fresh: &[u8]) -> Vec<u8> {
    // Cargo runs a crate's tests in its folder.
    let path = Path::new("golden").join(name);
    if env::var_os("WRITE_GOLDEN").is_some() {
        fs::write(&path, fresh).expect("a golden file can be written");
        return fresh.to_vec();
    }
    fs::read(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
}

/// Asserts that a writer still produces its golden file.
#[track_caller]
pub fn assert_unchanged(name: &str, fresh: &[u8]) {
    let stored = golden(name, fresh);
    let same = stored.iter().zip(fresh).take_while(|(old, new)| old == new).count();
    assert!(
        stored == fresh,
        "the writer departs from golden/{name} at byte {same}; docs/formats.md says what to do"
    );
}

/// Asserts that `refusal` names both the version 2 that was found and the version 1 that is known.
#[track_caller]
pub fn assert_names_both_versions(refusal: impl Display) {
    let refusal = refusal.to_string();
    assert!(refusal.contains("format version 2, and this build reads version 1"), "{refusal}");
}
