//! What the store is doing, for Prometheus. memcached's own counts are in `stats`.

use std::fmt;
use std::time::Duration;

use kvsev::AsyncStore;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use crate::role::Role;
use crate::shared::Shared;
use crate::stats::Counter;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A scrape waits no longer for the Auth VM.
const UP_DEADLINE: Duration = Duration::from_millis(500);

pub(crate) async fn render(role: Role) -> Result<String, fmt::Error> {
    let mut epoch = None;
    if let Role::Primary(shared) = &role {
        let store = AsyncStore::from(shared.cache.store().clone());
        let head = timeout(UP_DEADLINE, store.head()).await;
        epoch = head.ok().and_then(Result::ok).map(|head| head.epoch());
    }
    let (mut registry, mut page) = (Registry::with_prefix("kvsev"), String::new());
    registry.register_collector(Box::new(Metrics(role, epoch)));
    text::encode(&mut page, &registry)?;
    Ok(page)
}

/// With the epoch of the head, if that was confirmed.
struct Metrics(Role, Option<u64>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

fn put(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: &impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Whether this server has the store, and is no standby";
        let is_primary = u64::from(matches!(self.0, Role::Primary(_)));
        put(&mut encoder, "primary", help, &ConstGauge::new(is_primary))?;
        match &self.0 {
            Role::Primary(shared) => shared.encode(self.1, encoder),
            Role::Standby(status) => status.lag().map_or(Ok(()), |lag| {
                let help = "The standby has every write that was acknowledged this long ago";
                let seconds = ConstGauge::new(lag.time().as_secs_f64());
                put(&mut encoder, "standby_lag_seconds", help, &seconds)?;
                let help = "Epochs that the standby has heard of, and lacks";
                let epochs = ConstGauge::new(lag.epochs());
                put(&mut encoder, "standby_lag_epochs", help, &epochs)
            }),
        }
    }
}

impl Shared {
    fn encode(&self, epoch: Option<u64>, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, cache) = (&self.stats, &self.cache);
        let (store, usage) = (cache.store().stats(), cache.usage());
        let size = |bytes: usize| Some(bytes as u64);

        #[rustfmt::skip]
        let gauges = [
            ("up", "Whether the Auth VM confirms the store's head", Some(epoch.is_some().into())),
            ("epoch", "The epoch of the confirmed head", epoch),
            ("witness_up", "Whether the witness answered when it was last asked", store.witness_answers.map(u64::from)),
            ("pool_depth", "Booted successors that wait in the embedded host", store.pool_depth),
            ("queued_bytes", "Writes that wait for the next renewal", size(store.queued_bytes)),
            ("store_bytes", "Memory of the pairs, the tree and the indexes", size(store.memory_bytes)),
            ("tier_bytes", "Space that values take in the tier", usage.tier.map(|tier| tier.used)),
            ("buffer_bytes", "What requests and replies take of the connections' budget", size(cache.budget.used())),
            ("items", "Items in the cache", size(usage.items)),
            ("connections", "Open connections", size(self.open_connections())),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                put(&mut encoder, name, help, &ConstGauge::new(value))?;
            }
        }

        if let Some(ppm) = store.witness_fullness_ppm {
            let help = "The share of its quota that the witness has used. At 1 the store stops. \
                For etcd: etcdctl compact, defrag and alarm disarm, and start it with \
                --auto-compaction-mode revision --auto-compaction-retention 10000";
            let share = ConstGauge::new(f64::from(ppm) / 1e6);
            put(&mut encoder, "witness_fullness_ratio", help, &share)?;
        }

        #[rustfmt::skip]
        let counters = [
            ("renewals", "Moves to a new Auth VM", store.renewals),
            ("confirmations", "Questions put to an Auth VM", store.confirmations),
            ("integrity_failures", "Commands and removals that met damage", stats.get(Counter::IntegrityFailures)),
            ("store_failures", "Commands that the store failed for another reason", stats.get(Counter::StoreFailures)),
            ("tier_refusals", "Writes that the tier did not take", stats.get(Counter::TierRefusals)),
            ("stranded_items", "Items that damage kept from being removed", stats.get(Counter::StrandedItems)),
        ];
        for (name, help, value) in counters {
            put(&mut encoder, name, help, &ConstCounter::new(value))?;
        }

        let help = "Time from queueing a connection's writes to their seal";
        put(&mut encoder, "seal_seconds", help, &stats.seal_seconds)?;
        let help = "Inserts and removals that one renewal seals";
        let all = [(f64::MAX, store.renewals)];
        encoder
            .encode_descriptor("batch_size", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(store.writes as f64, store.renewals, &all, None)
    }
}
