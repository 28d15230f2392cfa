//! The README's commands and the manual pages stay true. `TRYCMD=overwrite cargo test docs` rewrites both.

use std::path::Path;

#[test]
fn the_commands_in_the_docs_give_the_output_shown() {
    trycmd::TestCases::new()
        .case("README.md")
        .case("docs/mismatches.md")
        .env("CUDA_VISIBLE_DEVICES", "")
        .run();
}

#[test]
fn the_manual_pages_match_the_command_line() {
    let made = tempfile::tempdir().unwrap();
    clap_mangen::generate_to(omptgt::cmd::command().disable_help_subcommand(true), made.path()).unwrap();
    let pages = |folder: &Path| {
        let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
        entries
            .map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    if std::env::var_os("TRYCMD").is_some_and(|mode| mode == "overwrite") {
        pages(made.path())
            .into_iter()
            .for_each(|(name, page)| std::fs::write(Path::new("man").join(name), page).unwrap());
    }
    assert!(
        pages(made.path()) == pages(Path::new("man")),
        "man/ is stale; run TRYCMD=overwrite cargo test docs"
    );
}

/// Each layer may name only those after it.
#[test]
fn imports_go_one_way() {
    let layers = ["cmd", "bench", "analysis", "input", "omp", "runtime", "plugins", "compat", "image"];
    for (rank, layer) in layers.iter().enumerate() {
        for entry in walkdir::WalkDir::new(Path::new("src").join(layer)).into_iter().map(Result::unwrap) {
            let source = std::fs::read_to_string(entry.path()).unwrap_or_default();
            let code = || source.lines().filter(|line| !line.trim_start().starts_with("//"));
            let above = layers[..rank]
                .iter()
                .find(|above| code().any(|line| line.contains(&format!("crate::{above}::"))));
            assert_eq!(above, None, "{}", entry.path().display());
        }
    }
}
