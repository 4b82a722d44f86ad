//! The options of `-o`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use kvsev_server::{ClientCertificates, TierFile, TlsFiles};

use super::tier::TierOptions;

/// Tuning for parts that this server does not have, and choices that it always makes.
const IGNORED: &str = "hash_algorithm hashpower hot_lru_pct hot_max_factor inline_ascii_resp \
    lru_crawler lru_crawler_sleep lru_crawler_tocrawl lru_maintainer maxconns_fast modern \
    no_chunked_items no_drop_privileges no_hashexpand no_inline_ascii_resp no_lru_crawler \
    no_lru_maintainer no_maxconns_fast no_modern no_slab_automove no_slab_reassign proxy_arg \
    proxy_memprofile proxy_uring relaxed_privileges resp_obj_mem_limit \
    slab_automove slab_automove_ratio slab_automove_freeratio slab_automove_window slab_chunk_max \
    slab_reassign slab_sizes ssl_kernel_tls ssl_wbuf_size tail_repair_time temporary_ttl \
    track_sizes warm_lru_pct warm_max_factor watcher_logbuf_size worker_logbuf_size";

/// The tier, for the commands beside `serve`.
#[derive(clap::Args)]
pub(crate) struct TierArgs {
    /// The store's tier, if it has one, as `kvsev serve` takes it
    #[arg(
        short = 'o',
        long,
        value_name = "ext_path=FILE:SIZE",
        value_delimiter = ','
    )]
    extended: Vec<String>,
}

impl TierArgs {
    pub(crate) fn file(&self) -> anyhow::Result<Option<TierFile>> {
        Extended::parse(&self.extended)?.tier.file()
    }
}

#[derive(Default)]
pub(super) struct Extended {
    pub(super) idle_timeout: Option<Duration>,
    pub(super) buffer_limit: Option<usize>,
    pub(super) tier: TierOptions,
    /// The name of some option that is about TLS.
    tls_option: Option<String>,
    chain: Option<PathBuf>,
    key: Option<PathBuf>,
    authorities: Option<PathBuf>,
    verify_mode: Option<u8>,
    only_tls13: bool,
    resume_sessions: bool,
}

impl Extended {
    pub(super) fn parse(options: &[String]) -> anyhow::Result<Self> {
        let mut extended = Self::default();
        for option in options.iter().map(|o| o.trim()).filter(|o| !o.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            (extended.take(name, value)).with_context(|| format!("-o {option:?}"))?;
            if name.starts_with("ssl_") {
                extended.tls_option = Some(name.into());
            }
        }
        Ok(extended)
    }

    fn take(&mut self, name: &str, value: &str) -> anyhow::Result<()> {
        match (name, value) {
            ("idle_timeout", _) => {
                let seconds = value.strip_suffix('s').unwrap_or(value).trim().parse().ok();
                let seconds: u32 = seconds.context("expected a number of seconds")?;
                self.idle_timeout = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
            }
            ("read_buf_mem_limit", _) => {
                let mebibytes =
                    super::values::mebibytes(value.trim()).map_err(anyhow::Error::msg)?;
                self.buffer_limit = (mebibytes > 0).then_some((mebibytes as usize) << 20);
            }
            ("ssl_chain_cert" | "ssl_key" | "ssl_ca_cert", "") => bail!("expected a file"),
            ("ssl_chain_cert", _) => self.chain = Some(value.into()),
            ("ssl_key", _) => self.key = Some(value.into()),
            ("ssl_ca_cert", _) => self.authorities = Some(value.into()),
            ("ssl_verify_mode", "0" | "1" | "2" | "3") => self.verify_mode = Some(value.parse()?),
            ("ssl_verify_mode", _) => bail!("expected 0 (none), 1 (request), or 2 or 3 (require)"),
            ("ssl_min_version", "2" | "tlsv1.2") => self.only_tls13 = false,
            ("ssl_min_version", "3" | "tlsv1.3") => self.only_tls13 = true,
            ("ssl_min_version", _) => bail!("expected 2 (TLS 1.2) or 3 (TLS 1.3); none is older"),
            ("ssl_session_cache", "") => self.resume_sessions = true,
            ("ssl_keyformat", "1") => {}
            ("ssl_keyformat", _) => bail!("the key must be in PEM, which is format 1"),
            ("ssl_ciphers", _) => bail!(
                "OpenSSL's cipher strings are not supported; every suite here has forward secrecy \
                 and authenticated encryption"
            ),
            ("drop_privileges", _) => {
                bail!("there is no system call filter; use systemd's SystemCallFilter")
            }
            ("sock_cookie_id", _) => {
                bail!("sockets get no mark, so a firewall's rules for it would not apply")
            }
            ("proxy_config", _) => bail!("there is no proxy"),
            _ if name.starts_with("ext_") => self.tier.take(name, value)?,
            _ if IGNORED.split(' ').any(|ignored| ignored == name) => {}
            _ => bail!("this option is not supported"),
        }
        Ok(())
    }

    pub(super) fn into_tls(
        self,
        enabled: bool,
        from_owner: bool,
    ) -> anyhow::Result<Option<TlsFiles>> {
        if !enabled {
            return match self.tls_option {
                Some(name) => bail!("-o {name} needs -Z, without which there is no TLS"),
                None => Ok(None),
            };
        }
        let chain = match (self.chain, from_owner) {
            (None, true) if self.key.is_none() => PathBuf::new(),
            (_, true) => bail!("--await-owner takes the certificate and its key from the owner"),
            (chain, false) => chain.context("-Z needs -o ssl_chain_cert=FILE")?,
        };
        let mut tls = TlsFiles::new(&chain, self.key.as_ref().unwrap_or(&chain));
        tls.client_certificates = match (self.verify_mode, self.authorities) {
            (Some(0), _) | (None, None) => ClientCertificates::Unasked,
            (Some(_), None) => bail!("-o ssl_verify_mode needs -o ssl_ca_cert=FILE"),
            (Some(1), Some(path)) => ClientCertificates::Optional(path),
            (_, Some(path)) => ClientCertificates::Required(path),
        };
        (tls.allow_tls12, tls.resume_sessions) = (!self.only_tls13, self.resume_sessions);
        Ok(Some(tls))
    }
}
