//! Learns how full etcd is, beside the exchanges, and warns long before it stops the store.
//!
//! Before 3.6 a member tells its quota only in `/metrics`, which needs no login.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::Agent;

use crate::gateway::MAKE_ROOM;

const SIZE: &str = "etcd_mvcc_db_total_size_in_bytes";
const QUOTA: &str = "etcd_server_quota_backend_bytes";
const LONGEST_PAGE: u64 = 16 << 20;

const SURVEY_EVERY: Duration = Duration::from_secs(30);
/// A small quota fills sooner. A swap adds under 1 kB, so this is a fiftieth of the quota.
const QUOTA_PER_SWAP: f64 = 50e3;

const WARN_FROM_PERCENT: f64 = 50.0;
const WARN_EVERY: Duration = Duration::from_secs(3600);

pub(crate) struct Gauge {
    agent: Agent,
    members: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    surveying: bool,
    /// When the last survey began, and the swaps since.
    surveyed: Option<Instant>,
    swaps: u32,
    fullest: Option<Usage>,
    /// When the last warning was, and the tenths that were used then, if they were known.
    warned: Option<(Instant, Option<f64>)>,
}

/// In bytes. The quota is on the whole file, which only a defragmentation shrinks.
#[derive(Clone, Copy)]
struct Usage {
    size: f64,
    quota: f64,
}

impl Usage {
    fn parse(page: &str) -> Option<Self> {
        let metric = |name: &str| {
            let number = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
            page.lines()
                .find_map(number)
                .filter(|n: &f64| n.is_finite())
        };
        // A negative quota is none.
        let quota = Some(metric(QUOTA)?).filter(|&quota| quota > 0.0);
        Some(Self {
            size: metric(SIZE)?,
            quota: quota.unwrap_or(f64::INFINITY),
        })
    }

    fn share(self) -> f64 {
        (self.size / self.quota).clamp(0.0, 1.0)
    }
}

impl State {
    fn is_due(&self) -> bool {
        let could_have_grown = |usage: Usage| f64::from(self.swaps) * QUOTA_PER_SWAP >= usage.quota;
        self.surveyed.is_none_or(|at| at.elapsed() >= SURVEY_EVERY)
            || self.fullest.is_some_and(could_have_grown)
    }

    /// A warning comes with each further tenth, and otherwise once an hour.
    fn should_warn(&mut self) -> bool {
        let percent = self.fullest.map(|usage| 100.0 * usage.share());
        if percent.is_some_and(|percent| percent < WARN_FROM_PERCENT) {
            return false;
        }
        let tenths = percent.map(|percent| (percent / 10.0).floor());
        let is_news = |(at, then): (Instant, _)| tenths > then || at.elapsed() >= WARN_EVERY;
        let warns = self.warned.is_none_or(is_news);
        if warns {
            self.warned = Some((Instant::now(), tenths));
        }
        warns
    }
}

impl Gauge {
    pub(crate) fn new(agent: Agent, members: Vec<String>) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self {
            agent,
            members,
            state,
        })
    }

    /// The share of its quota that the fullest member has used. Any one of them stops all writes.
    pub(crate) fn fullness(&self) -> Option<f64> {
        self.state.lock().fullest.map(Usage::share)
    }

    /// Starts a survey if one is due. A cluster that is out of reach is left alone.
    pub(crate) fn count_exchange(self: &Arc<Self>, is_swap: bool, answered: bool) {
        let mut state = self.state.lock();
        state.swaps = state.swaps.saturating_add(is_swap.into());
        if !state.surveying && state.is_due() && (answered || state.fullest.is_some()) {
            let (gauge, thread) = (Arc::clone(self), thread::Builder::new());
            let started = thread
                .name("kvsev-etcd".into())
                .spawn(move || gauge.survey());
            (state.surveyed, state.swaps) = (Some(Instant::now()), 0);
            state.surveying = started.is_ok();
        }
    }

    fn survey(&self) {
        let answers = Vec::from_iter(self.members.iter().map(|member| self.ask(member)));
        let known = answers.iter().flatten().copied();
        let fullest = known.max_by(|a, b| a.share().total_cmp(&b.share()));
        let warns = {
            let mut state = self.state.lock();
            (state.fullest, state.surveying) = (fullest, false);
            state.should_warn()
        };
        match (fullest, answers.first()) {
            (Some(usage), _) if warns => tracing::warn!(
                "the witness's etcd has used {:.0}% of its quota of {} bytes, and a full one \
                 stops the store: {MAKE_ROOM}",
                (100.0 * usage.share()).floor(),
                usage.quota,
            ),
            (None, Some(Err(why))) if warns => tracing::warn!(
                "cannot tell how full the witness's etcd is, and a full one stops the store: {why}"
            ),
            _ => {}
        }
    }

    fn ask(&self, member: &str) -> Result<Usage, String> {
        let url = format!("{member}/metrics");
        let reply = self.agent.get(&url).header("connection", "close").call();
        let page = reply.and_then(|mut reply| {
            let body = reply.body_mut().with_config();
            body.limit(LONGEST_PAGE).read_to_string()
        });
        let page = page.map_err(|error| format!("{url}: {error}"))?;
        Usage::parse(&page).ok_or_else(|| format!("{url} does not give {SIZE} and {QUOTA}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(size: &str, quota: &str) -> Option<Usage> {
        Usage::parse(&format!(
            "# TYPE {SIZE} gauge\n{SIZE}_more 7\n{SIZE} {size}\n{QUOTA} {quota}\n"
        ))
    }

    #[test]
    fn a_share_is_from_0_to_1_or_unknown() {
        for (size, quota, share) in [
            ("1.073741824e+09", "2.147483648e+09", Some(0.5)),
            ("331776", "300000", Some(1.0)),
            ("20480", "-1", Some(0.0)),
            ("NaN", "1", None),
            ("1", "", None),
        ] {
            assert_eq!(usage(size, quota).map(Usage::share), share);
        }
    }

    #[test]
    fn a_warning_comes_when_blind_and_with_each_tenth_from_half() {
        let mut state = State::default();
        let sizes = ["49", "", "", "50", "59", "61", "55", "", "69", "100", "100"];
        let warned = sizes.into_iter().filter(|size| {
            state.fullest = usage(size, "100");
            state.should_warn()
        });
        assert_eq!(Vec::from_iter(warned), ["", "50", "61", "100"]);
    }
}
