//! Counts, rates and progress bars.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

pub(super) fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count as u64))
}

/// What follows the first name of `count`.
pub(super) fn and_more(count: usize) -> &'static str {
    if count == 1 { "" } else { ", ..." }
}

/// How many in a second.
pub(super) fn rate(count: u64, time: Duration) -> u64 {
    let rate = u128::from(count) * 1_000_000_000 / time.as_nanos().max(1);
    rate.try_into().unwrap_or(u64::MAX)
}

/// A bar on standard error, if that is a terminal. It is wiped when it is dropped.
pub(super) fn progress(label: &'static str, total: Option<usize>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg:12}{bar:40} {human_pos}/{human_len}",
        None => "{msg:12}{human_pos}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = total.map_or_else(ProgressBar::no_length, |n| ProgressBar::new(n as u64));
    bar.with_style(style).with_message(label)
}
