//! Hands the target named by `FUZZ_TARGET` to libFuzzer, or lists the targets if none is named.
//! It first writes the target's seeds to the folder `FUZZ_CORPUS`, if that is set.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use humpyard_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let names = TARGETS.map(|target| target.name).join(" ");
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    if name.is_empty() {
        println!("{names}");
        process::exit(0);
    }
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("unknown target `{name}`; the targets are {names}");
        process::exit(2)
    })
});

fn write_seeds(target: &Target) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    fs::create_dir_all(&corpus).expect("the corpus can be created");
    for (index, seed) in (target.seeds)().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{index}"));
        fs::write(path, seed).expect("a seed can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(&TARGET), |input: &[u8]| TARGET.run(input));
