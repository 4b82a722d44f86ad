//! The answers to `stats`. A space in a value would fail a scrape, as would a colon in a name that
//! has no class or connection before it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use kvsev::{Acknowledge, AsyncStore};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeVal;

use super::{COUNTERS, Counter};
use crate::config::{Protocol, Retention};
use crate::endpoint::Endpoint;
use crate::listener::PAUSE;
use crate::protocol::{StatsGroup, THE_CLASS, VERSION};
use crate::shared::Shared;
use crate::tls::ClientCertificates;

#[derive(Default)]
struct Report(Vec<(String, String)>);

impl Report {
    fn add(&mut self, name: impl Into<String>, value: impl Display) -> &mut Self {
        let value = value.to_string().replace(char::is_whitespace, "_");
        self.0.push((name.into(), value));
        self
    }

    fn yes_no(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.add(name, if value { "yes" } else { "no" })
    }

    fn path(&mut self, name: &'static str, path: Option<&Path>) -> &mut Self {
        self.add(name, path.unwrap_or(Path::new("NULL")).display())
    }
}

/// It asks no Auth VM, so it answers while the host does not.
pub(crate) async fn report(group: StatsGroup, shared: &Shared) -> Vec<(String, String)> {
    let counts = AsyncStore::from(shared.cache.store().clone()).stats().await;
    let mut report = Report::default();
    match group {
        StatsGroup::General => general(shared, &counts, &mut report),
        StatsGroup::Settings => settings(shared, &mut report),
        StatsGroup::Slabs => slabs(shared, &counts, &mut report),
        StatsGroup::Items => items(shared, &mut report),
        StatsGroup::Sizes => _ = report.add("sizes_status", "disabled"),
        StatsGroup::Connections => connections(shared, &mut report),
    }
    report.0
}

fn general(shared: &Shared, counts: &kvsev::Stats, report: &mut Report) {
    let (config, usage, store) = (&shared.config, shared.cache.usage(), shared.cache.store());
    report
        .add("pid", std::process::id())
        .add("uptime", shared.clock.uptime().as_secs())
        .add("time", shared.clock.now())
        .add("version", VERSION)
        .add("pointer_size", usize::BITS);
    if let Ok(used) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = |time: TimeVal| format!("{}.{:06}", time.tv_sec(), time.tv_usec());
        report.add("rusage_user", seconds(used.user_time()));
        report.add("rusage_system", seconds(used.system_time()));
    }
    let paused = PAUSE.as_micros() * u128::from(shared.stats.get(Counter::ListenDisabled));
    report
        .add("max_connections", config.max_connections)
        .add("curr_connections", shared.open_connections())
        .add("connection_structures", shared.open_connections())
        .add("accepting_conns", 1)
        .add("time_in_listen_disabled_us", paused)
        .add("lrutail_reflocked", 0)
        .add("auth_cmds", 0)
        .add("auth_errors", 0)
        .add("threads", config.threads)
        .add("limit_maxbytes", usage.limit)
        .add("bytes", usage.bytes)
        .add("curr_items", usage.items);
    if let Some(tier) = usage.tier {
        report
            .add("extstore_limit_maxbytes", tier.capacity)
            .add("extstore_bytes_used", tier.used)
            .add(
                "extstore_bytes_fragmented",
                tier.len.saturating_sub(tier.used),
            )
            .add("extstore_compact_rescues", tier.moved);
    }
    for &(counter, name) in COUNTERS {
        if config.tier.is_some() || !name.starts_with("extstore_") {
            report.add(name, shared.stats.get(counter));
        }
    }
    report
        .add("kvsev_buffer_bytes", shared.cache.budget.used())
        .add("kvsev_renewals", counts.renewals)
        .add("kvsev_sealed_writes", counts.writes)
        .add("kvsev_confirmations", counts.confirmations)
        .add("kvsev_epoch", store.danger_unconfirmed_head().epoch());
}

/// As in memcached, a class without items is not shown.
fn items(shared: &Shared, report: &mut Report) {
    let (stats, usage) = (&shared.stats, shared.cache.usage());
    if usage.items == 0 {
        return;
    }
    let name = |name| format!("items:{THE_CLASS}:{name}");
    report
        .add(name("number"), usage.items)
        .add(name("mem_requested"), usage.bytes)
        .add(
            name("evicted_time"),
            stats.evicted_idle_seconds.load(Relaxed),
        );
    if let Some(age) = shared.cache.oldest_idle_seconds() {
        report.add(name("age"), age);
    }
    for (field, counter) in [
        ("evicted", Counter::Evictions),
        ("evicted_nonzero", Counter::EvictedNonzero),
        ("evicted_unfetched", Counter::EvictedUnfetched),
        ("expired_unfetched", Counter::ExpiredUnfetched),
        ("outofmemory", Counter::StoreNoMemory),
        ("reclaimed", Counter::Reclaimed),
        ("crawler_reclaimed", Counter::CrawlerReclaimed),
        ("crawler_items_checked", Counter::CrawlerItemsChecked),
    ] {
        report.add(name(field), stats.get(counter));
    }
}

/// There are no pages, and each item is one chunk of its own size.
fn slabs(shared: &Shared, counts: &kvsev::Stats, report: &mut Report) {
    let items = shared.cache.usage().items;
    let is_active = items > 0 || shared.stats.get(Counter::TotalItems) > 0;
    if is_active {
        let name = |name| format!("{THE_CLASS}:{name}");
        report.add(name("used_chunks"), items);
        for (field, counter) in [
            ("get_hits", Counter::GetHits),
            ("cmd_set", Counter::CmdSet),
            ("delete_hits", Counter::DeleteHits),
            ("incr_hits", Counter::IncrHits),
            ("decr_hits", Counter::DecrHits),
            ("cas_hits", Counter::CasHits),
            ("cas_badval", Counter::CasBadval),
            ("touch_hits", Counter::TouchHits),
        ] {
            report.add(name(field), shared.stats.get(counter));
        }
    }
    report
        .add("active_slabs", u8::from(is_active))
        .add("total_malloced", counts.memory_bytes);
}

/// Listeners have the first numbers, where memcached shows descriptors.
fn connections(shared: &Shared, report: &mut Report) {
    let tcp = |at: SocketAddr| format!("tcp{}:{at}", if at.is_ipv6() { "6" } else { "" });
    let address = |endpoint: &Endpoint| match endpoint {
        Endpoint::Tcp(at) | Endpoint::Tls(at) => tcp(*at),
        Endpoint::Unix { .. } => endpoint.to_string(),
    };
    let listeners: Vec<_> = shared.endpoints.iter().map(address).collect();
    for (id, address) in listeners.iter().enumerate() {
        report
            .add(format!("{id}:addr"), address)
            .add(format!("{id}:state"), "conn_listening");
    }
    let now = shared.clock.now();
    for (number, client) in shared.stats.connections.all() {
        let name = |name| format!("{}:{name}", number + listeners.len() as u64);
        let listener = listeners.get(client.listener).map_or("", String::as_str);
        let (state, last_request) = client.state();
        report
            .add(
                name("addr"),
                client.peer.map_or_else(|| listener.into(), tcp),
            )
            .add(name("listen_addr"), listener)
            .add(name("state"), state)
            .add(
                name("secs_since_last_cmd"),
                now.saturating_sub(last_request),
            );
    }
}

fn settings(shared: &Shared, report: &mut Report) {
    let config = &shared.config;
    let (mut port, mut addresses, mut socket, mut mode) = (0, Vec::new(), None, 0o700);
    for endpoint in &shared.endpoints {
        match endpoint {
            Endpoint::Tcp(address) | Endpoint::Tls(address) => {
                port = address.port();
                addresses.push(address.to_string());
            }
            Endpoint::Unix { path, permissions } => (socket, mode) = (Some(&**path), *permissions),
        }
    }
    if addresses.is_empty() {
        addresses.push("NULL".into());
    }
    let protocol = match config.protocol {
        Protocol::Auto => "auto-negotiate",
        Protocol::Text => "ascii",
        Protocol::Binary => "binary",
    };
    let evicts = shared.cache.retention.evicts();
    let acknowledge = match (config.acknowledge, shared.cache.retention) {
        (Acknowledge::Queued, Retention::Cache) => "queued",
        _ => "sealed",
    };
    let idle_timeout = config.idle_timeout.unwrap_or_default().as_secs();
    report
        .add("maxbytes", shared.cache.usage().limit)
        .add("maxconns", config.max_connections)
        .add("tcpport", port)
        .add("udpport", 0)
        .add("inter", addresses.join(","))
        .add("evictions", if evicts { "on" } else { "off" })
        .path("domain_socket", socket)
        .add("umask", format_args!("{mode:o}"))
        .yes_no("shutdown_command", config.allow_shutdown)
        .add("num_threads", config.threads)
        .add("stat_key_prefix", char::from(config.prefix_delimiter))
        .yes_no("detail_enabled", shared.stats.prefixes.is_enabled())
        .yes_no("cas_enabled", config.cas)
        .add("tcp_backlog", config.backlog)
        .add("binding_protocol", protocol)
        .yes_no("auth_enabled_sasl", false)
        .yes_no("auth_enabled_ascii", false)
        .add("item_size_max", config.max_item_size)
        .yes_no("maxconns_fast", true)
        .yes_no("flush_enabled", config.allow_flush)
        .yes_no("dump_enabled", config.allow_dump)
        .yes_no("lru_crawler", true)
        .add("lru_crawler_tocrawl", 0)
        .yes_no("lru_maintainer_thread", false)
        .yes_no("lru_segmented", false)
        .yes_no("temp_lru", false)
        .yes_no("slab_reassign", false)
        .add("slab_automove", 0)
        .yes_no("track_sizes", false)
        .yes_no("drop_privileges", false)
        .yes_no("proxy_enabled", false)
        .add("client_flags_size", size_of::<u32>())
        .add("idle_timeout", idle_timeout)
        .yes_no("ssl_enabled", config.tls.is_some());
    if let Some(tier) = &config.tier {
        report.add("ext_item_size", tier.item_size);
    }
    if let Some(tls) = &config.tls {
        let (mode, authorities) = match &tls.client_certificates {
            ClientCertificates::Unasked => (0, None),
            ClientCertificates::Optional(path) => (1, Some(&**path)),
            ClientCertificates::Required(path) => (2, Some(&**path)),
        };
        let oldest = if tls.allow_tls12 {
            "tlsv1.2"
        } else {
            "tlsv1.3"
        };
        report
            .path("ssl_chain_cert", Some(&tls.chain))
            .path("ssl_key", Some(&tls.key))
            .add("ssl_verify_mode", mode)
            .path("ssl_ca_cert", authorities)
            .yes_no("ssl_session_cache", tls.resume_sessions)
            .add("ssl_min_version", oldest);
    }
    report
        .add(
            "kvsev_platform",
            shared.cache.store().protection().platform(),
        )
        .add("kvsev_acknowledge", acknowledge);
}
