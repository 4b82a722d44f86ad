//! What a [`Builder`](crate::Builder) tells the VMM.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) deadline: Duration,
    pub(crate) pool: RangeInclusive<usize>,
    pub(crate) polling: bool,
    pub(crate) vcpu_threads: Option<bool>,
    pub(crate) max_guests: Option<usize>,
    pub(crate) launch_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(1),
            pool: 1..=8,
            polling: true,
            vcpu_threads: None,
            max_guests: None,
            launch_interval: Duration::ZERO,
        }
    }
}
