//! The manual stays short, its links lead somewhere, and it names no test.

use std::fs;
use std::path::{Path, PathBuf};

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn pages(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(workspace().join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let pages = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "md")));
    assert!(!pages.is_empty(), "{folder}");
    pages
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

fn has_heading(page: &Path, fragment: &str) -> bool {
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let slug = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        String::from_iter(title.replace(' ', "-").chars().filter(kept))
    };
    let prose = prose(page);
    (prose.lines()).any(|line| line.starts_with('#') && slug(line) == fragment)
}

#[test]
fn every_link_leads_to_its_file_and_heading() {
    let mut broken = Vec::new();
    let folders = ["", "docs", "docs/spec", "deploy/kubernetes"];
    for page in folders.into_iter().flat_map(pages) {
        let prose = prose(&page);
        let targets = (prose.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|it| !it.contains("://")) {
            let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
            let file = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            if !file.exists() || !(fragment.is_empty() || has_heading(&file, fragment)) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_manual_can_be_read_in_an_hour() {
    let words = |folder| -> usize {
        let count = |page: &PathBuf| read(page).split_whitespace().count();
        pages(folder).iter().map(count).sum()
    };
    assert!(pages("docs").len() <= 10);
    assert!(words("docs") <= 16_000, "{}", words("docs"));
    assert!(words("docs/spec") <= 10_000, "{}", words("docs/spec"));
}

#[test]
fn no_page_names_a_test() {
    // A test's name is a sentence, and no item's name is that long.
    let is_a_test = |word: &&str| word.matches('_').count() > 4;
    for page in ["docs", "docs/spec"].into_iter().flat_map(pages) {
        let prose = prose(&page);
        let mut words = prose.split(|c: char| !c.is_alphanumeric() && c != '_');
        assert_eq!(words.find(is_a_test), None, "{}", page.display());
    }
}
