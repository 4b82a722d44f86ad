//! Turns the flags into a server's settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::num::NonZero;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kvsev::BadInput;
use kvsev_server::{Config, Endpoint};

use super::args::{Acknowledge, Args, Protocol};
use super::extended::Extended;

impl Args {
    pub(super) fn config(&self) -> anyhow::Result<Config> {
        self.refuse_what_we_lack()?;
        let extended = Extended::parse(&self.extended)?;
        let listeners = self.listeners()?;
        let mut config = Config::default();
        config.listen.clear();
        for (at, (endpoint, protocol)) in listeners.iter().enumerate() {
            config.listen.push(endpoint.clone());
            config
                .listener_protocols
                .extend(protocol.map(|protocol| (at, protocol)));
        }
        config.metrics = self.metrics.as_deref().map(metrics_address).transpose()?;
        config.idle_timeout = extended.idle_timeout;
        config.buffer_limit = extended.buffer_limit;
        config.deadline = Duration::from_secs(self.deadline.into());
        config.tier = extended.tier.file()?;
        if config.tier.is_some() && self.store.place.data_url.is_some() {
            bail!("-o ext_path and --data-url: {}", BadInput::TierWithBucket);
        }
        config.tls = extended.into_tls(self.enable_ssl, self.owner.await_owner.is_some())?;
        config.memory_limit = (self.memory_limit as usize) << 20;
        config.evict = !self.disable_evictions;
        config.danger_evict_durable = self.danger_evict;
        config.max_item_size = self.max_item_size;
        config.threads = self.threads.into();
        config.max_connections = self.conn_limit;
        config.backlog = self.listen_backlog;
        config.replies_per_turn = self.max_reqs_per_event.and_then(NonZero::new);
        config.cas = !self.disable_cas;
        config.allow_flush = !self.disable_flush_all;
        config.allow_dump = !self.disable_dumping;
        config.allow_shutdown = self.enable_shutdown;
        config.protocol = match self.protocol {
            Protocol::Auto => kvsev_server::Protocol::Auto,
            Protocol::Ascii => kvsev_server::Protocol::Text,
            Protocol::Binary => kvsev_server::Protocol::Binary,
        };
        config.acknowledge = match self.acknowledge {
            Acknowledge::Sealed => kvsev::Acknowledge::Sealed,
            Acknowledge::Queued => kvsev::Acknowledge::Queued,
        };
        if let Some(delimiter) = self.prefix_delimiter {
            ensure!(delimiter.is_ascii(), "-D needs an ASCII character");
            (config.prefix_delimiter, config.track_prefixes) = (delimiter as u8, true);
        }
        Ok(config)
    }

    fn refuse_what_we_lack(&self) -> anyhow::Result<()> {
        const INSTEAD: &str = "use client certificates: -Z -o ssl_verify_mode=2,ssl_ca_cert=FILE";
        let lacking = &self.lacking;
        ensure!(!lacking.enable_sasl, "-S: there is no SASL; {INSTEAD}");
        ensure!(
            lacking.auth_file.is_none(),
            "-Y: there is no password authentication; {INSTEAD}"
        );
        ensure!(
            !lacking.lock_memory,
            "-k: memory cannot be locked; keep it out of swap with systemd's MemorySwapMax=0"
        );
        ensure!(
            lacking.memory_file.is_none(),
            "-e: items cannot be kept in a memory file; use --data-dir"
        );
        ensure!(
            self.udp_port.is_none_or(|port| port == 0),
            "-U: there is no UDP, so the port must be 0"
        );
        Ok(())
    }

    fn listeners(&self) -> anyhow::Result<Vec<(Endpoint, Option<kvsev_server::Protocol>)>> {
        if let Some(path) = &self.unix_socket {
            ensure!(!self.enable_ssl, "-Z: there is no TLS on a Unix socket");
            let (path, permissions) = (path.clone(), self.unix_mask);
            return Ok(vec![(Endpoint::Unix { path, permissions }, None)]);
        }
        let port = match self.port {
            0 => bail!("-p 0 turns TCP off, and there is no -s"),
            port => u16::try_from(port).unwrap_or(0),
        };
        let endpoint = |address, tls| match tls {
            true => Endpoint::Tls(address),
            false => Endpoint::Tcp(address),
        };
        let mut listeners = Vec::new();
        for entry in self.listen.iter().flat_map(|list| list.split(';')) {
            let entry = Entry::parse(entry).context("-l")?;
            let tls = self.enable_ssl && !entry.is_plain;
            for address in resolve(entry.address, port).context("-l")? {
                let listener = (endpoint(address, tls), entry.protocol);
                if !listeners.contains(&listener) {
                    listeners.push(listener);
                }
            }
        }
        if self.listen.is_empty() {
            let listener = |address| (endpoint(address, self.enable_ssl), None);
            listeners.extend(loopback(port).map(listener));
        }
        Ok(listeners)
    }
}

/// An entry of `-l`.
struct Entry<'a> {
    is_plain: bool,
    protocol: Option<kvsev_server::Protocol>,
    address: &'a str,
}

impl<'a> Entry<'a> {
    fn parse(text: &'a str) -> anyhow::Result<Self> {
        let mut entry = Self {
            is_plain: false,
            protocol: None,
            address: text.trim(),
        };
        while let Some((prefix, rest)) = entry.address.split_once(':') {
            let within = |start, end| prefix.strip_prefix(start)?.strip_suffix(end);
            if prefix == "notls" {
                entry.is_plain = true;
            } else if matches!(prefix, "btls" | "mtls") {
                bail!("{prefix}: -o ssl_verify_mode holds for every address alike");
            } else if let Some(name) = within("proto[", ']') {
                entry.protocol = Some(match name {
                    "ascii" => kvsev_server::Protocol::Text,
                    "binary" => kvsev_server::Protocol::Binary,
                    "negotiating" => kvsev_server::Protocol::Auto,
                    _ => bail!("{prefix}: expected ascii, binary or negotiating"),
                });
            } else if let Some(tag) = within("tag[", ']').or(within("tag_", '_')) {
                // Only memcached's proxy has a use for it.
                ensure!(
                    (1..=8).contains(&tag.len()),
                    "{prefix}: a tag has 1 to 8 bytes"
                );
            } else {
                break;
            }
            entry.address = rest;
        }
        Ok(entry)
    }
}

/// Many containers have no IPv6, so whether this machine has it is found out by trying.
fn is_usable(address: &SocketAddr) -> bool {
    address.ip() != Ipv6Addr::LOCALHOST || TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok()
}

/// Clients that connect to `localhost` may try either address.
fn loopback(port: u16) -> impl Iterator<Item = SocketAddr> {
    let ipv6 = (port != 0).then_some((Ipv6Addr::LOCALHOST, port).into());
    std::iter::once((Ipv4Addr::LOCALHOST, port).into()).chain(ipv6.filter(is_usable))
}

/// The addresses of `HOST`, `HOST:PORT`, `IPV6`, `[IPV6]` or `[IPV6]:PORT`.
fn resolve(text: &str, port: u16) -> anyhow::Result<Vec<SocketAddr>> {
    let bare = text
        .strip_prefix('[')
        .and_then(|text| text.strip_suffix(']'));
    let addresses = match bare.unwrap_or(text).parse::<IpAddr>() {
        Ok(address) => Ok(vec![(address, port).into()].into_iter()),
        Err(_) if text.contains(':') => text.to_socket_addrs(),
        Err(_) => (text, port).to_socket_addrs(),
    };
    let addresses = addresses.with_context(|| format!("cannot resolve {text:?}"))?;
    Ok(addresses.filter(is_usable).collect())
}

fn metrics_address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    address.with_context(|| format!("--metrics: {text:?} is neither PORT nor a known HOST:PORT"))
}
