//! memcached's flags, and ours.

use std::num::NonZero;
use std::path::PathBuf;

use clap::builder::{EnumValueParser, PathBufValueParser, StringValueParser};
use clap::{ArgAction, ValueEnum, value_parser};

use super::values::{self, Trimmed};

const OURS: &str = "Protection";

/// Serve memcached's protocols from a protected store
///
/// A link to this program that is named `memcached`, or begins so, runs this command. Slab and LRU tuning is
/// accepted and ignored.
#[derive(clap::Parser)]
#[command(display_name = "memcached", version = kvsev_server::VERSION, args_override_self = true)]
#[command(after_long_help = help!("serve", "secrets", "environment"))]
pub(crate) struct Args {
    /// The TCP port; 0 turns TCP off, and -1 picks a free port
    #[arg(short, long, default_value_t = 11211, allow_negative_numbers = true)]
    #[arg(value_parser = Trimmed(value_parser!(i32).range(-1..=65535)))]
    pub(super) port: i32,

    /// Addresses to listen on; `notls:` exempts one from TLS [default: loopback]
    ///
    /// Before an address, `proto[ascii]:`, `proto[binary]:` or `proto[negotiating]:` takes the
    /// place of -B, and `tag[NAME]:` is ignored.
    #[arg(short, long, value_name = "HOST[:PORT],...", value_delimiter = ',')]
    #[arg(value_parser = Trimmed(StringValueParser::new()))]
    pub(super) listen: Vec<String>,

    /// Listen on this Unix socket, and not on TCP
    #[arg(short = 's', long, value_name = "PATH")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    pub(super) unix_socket: Option<PathBuf>,

    /// The Unix socket's mode, in octal
    #[arg(short = 'a', long, value_name = "MODE", default_value = "0700")]
    #[arg(value_parser = Trimmed(crate::file_mode::parse))]
    pub(super) unix_mask: u32,

    /// Memory for items, with their share of the tree and the indexes; in MiB, or with m or g
    ///
    /// The `bytes` statistic is what counts against it. Allow the process twice as much, and at
    /// least 128 MiB.
    #[arg(short, long, value_name = "MIB", default_value_t = 64)]
    #[arg(value_parser = Trimmed(values::mebibytes))]
    pub(super) memory_limit: u32,

    /// Refuse writes when memory is full, and evict nothing, as a durable store does anyway
    #[arg(short = 'M', long)]
    pub(super) disable_evictions: bool,

    /// The largest item, in bytes or with k or m
    ///
    /// It is counted as memcached counts it: from 1k to 1024m, and at most half of -m. A larger
    /// value is refused and skipped. As in memcached, a refused set also removes the old value, but
    /// not under -M or in a durable store.
    #[arg(short = 'I', long, value_name = "SIZE", default_value = "1m")]
    #[arg(value_parser = Trimmed(values::bytes))]
    pub(super) max_item_size: usize,

    /// Threads that serve connections
    ///
    /// There can be 255.
    #[arg(short, long, value_name = "N", default_value = "4")]
    #[arg(value_parser = Trimmed(str::parse::<NonZero<u8>>))]
    pub(super) threads: NonZero<u8>,

    /// The most connections at once
    #[arg(short, long, value_name = "N", default_value = "1024")]
    #[arg(value_parser = Trimmed(str::parse::<NonZero<u32>>))]
    pub(super) conn_limit: NonZero<u32>,

    /// The length of the queue of connections
    #[arg(short = 'b', long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = Trimmed(value_parser!(i32)))]
    pub(super) listen_backlog: i32,

    /// Let other connections go on after so many replies, and not only after a pipeline
    #[arg(short = 'R', long, value_name = "COUNT")]
    #[arg(value_parser = Trimmed(value_parser!(u32)))]
    pub(super) max_reqs_per_event: Option<u32>,

    /// The protocols that clients may speak
    #[arg(short = 'B', long, default_value = "auto")]
    #[arg(value_parser = Trimmed(EnumValueParser::<Protocol>::new()))]
    pub(super) protocol: Protocol,

    /// Run as this user, if started as root
    ///
    /// Root is left once /dev/kvm and the TLS files are open. A --data-dir must belong to that
    /// user, as `kvsev init -u` has it.
    ///
    /// With --data-url, root is left before the store is opened, since it may have to be opened
    /// again. That user must then be able to read any TLS key, and to open a daemon's socket or
    /// /dev/kvm. Without the device the Auth VM is a library, and a confidential VM has no leases.
    #[arg(short, long)]
    #[arg(value_parser = Trimmed(StringValueParser::new()))]
    pub(super) user: Option<String>,

    /// Go into the background once listening
    ///
    /// Only -v keeps standard error open. Otherwise the log goes to --syslog.
    #[arg(short, long)]
    pub(super) daemon: bool,

    /// Write the process id here. Only that of a process which has ended is replaced
    #[arg(short = 'P', long, value_name = "FILE")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    pub(super) pidfile: Option<PathBuf>,

    /// Refuse flush_all
    #[arg(short = 'F', long)]
    pub(super) disable_flush_all: bool,

    /// Show no client a key that it has not named: no dump in `stats`, and no proof of a miss
    ///
    /// A proof of absence shows both neighbouring keys, and that of a dead item shows its value. So
    /// under -X an attested client's miss is only the server's word.
    #[arg(short = 'X', long)]
    pub(super) disable_dumping: bool,

    /// Give items no CAS ids
    #[arg(short = 'C', long)]
    pub(super) disable_cas: bool,

    /// Allow the shutdown command
    #[arg(short = 'A', long)]
    pub(super) enable_shutdown: bool,

    /// Count keys by their prefix up to this character, for `stats detail`
    ///
    /// At most 4,096 prefixes are counted.
    #[arg(short = 'D', value_name = "CHAR")]
    #[arg(value_parser = Trimmed(str::parse::<char>))]
    pub(super) prefix_delimiter: Option<char>,

    /// Allow core files and debuggers. A core file holds the keys and every item
    #[arg(short = 'r', long)]
    pub(super) enable_coredumps: bool,

    /// Must be 0: there is no UDP
    #[arg(short = 'U', long, value_name = "PORT", allow_negative_numbers = true)]
    #[arg(value_parser = Trimmed(value_parser!(i32)))]
    pub(super) udp_port: Option<i32>,

    /// Log connections; twice, also each command's key
    #[arg(short, long, action = ArgAction::Count)]
    pub(super) verbose: u8,

    /// Use TLS; needs -o ssl_chain_cert=FILE
    ///
    /// It is rustls with ring, and has no post-quantum key exchange. Certificates must be X.509
    /// version 3. `kvsev get` and `kvsev set` attest the server on the same port.
    #[arg(short = 'Z', long)]
    pub(super) enable_ssl: bool,

    /// idle_timeout=SECONDS, read_buf_mem_limit=MIB, ssl_chain_cert=FILE, ssl_key=FILE, ssl_ca_cert=FILE,
    /// ssl_verify_mode=0..3, ssl_min_version=2|3, ssl_session_cache, ext_path=FILE:SIZE,
    /// ext_item_size=BYTES, ext_danger_format (overwrites whatever else is at ext_path)
    #[arg(short = 'o', long, value_name = "OPTION,...", value_delimiter = ',')]
    #[arg(long_help = "Further options, which are listed below under \"Options of -o\"")]
    pub(super) extended: Vec<String>,

    /// Keep the TLS key in a vault, which runs in the --host daemon if there is one
    ///
    /// The key is P-256 or Ed25519, in a file of its own. The server reads it at its start and at
    /// each refresh, imports it, and wipes its copies. The file stays on the disk, and each
    /// connection's traffic keys stay in the server. The vault is trusted by the same flags as the
    /// store. If it ends, handshakes fail until the server restarts.
    #[arg(long, requires = "enable_ssl", conflicts_with = "await_owner", help_heading = OURS)]
    pub(super) vault: bool,

    /// Evict items from a durable store that is full, as a cache does. They are then gone for good
    ///
    /// Nothing is evicted before the first write. The start is refused if the live items take over
    /// 9/8 of -m.
    #[arg(long, requires = "place", conflicts_with = "disable_evictions", help_heading = OURS)]
    pub(super) danger_evict: bool,

    /// Follow the store at --data-url, and take it over once its primary has gone. Without this the
    /// server takes it over at once. Either way it stands by whenever another has taken over
    ///
    /// A standby listens for no client, so after a takeover clients must connect again. At its
    /// start it waits out an outage of etcd or of the bucket, and exits on any other refusal. After
    /// that it logs `the standby cannot go on` with the reason, and keeps trying.
    #[arg(long, requires = "data_url", help_heading = OURS)]
    pub(super) standby: bool,

    /// When a plain set is answered. In a durable store or with -M it is always `sealed`
    ///
    /// Under `queued`, later commands on the key wait for the seal, and so see the write. If it is
    /// lost, the key answers with an error until it is set again. Other writes, ms with E, and an
    /// attested set still wait for their seal.
    #[arg(long, value_name = "WHEN", default_value = "sealed", help_heading = OURS)]
    pub(super) acknowledge: Acknowledge,

    /// Fail a request once it has waited this long for the store, or for room in the buffers
    ///
    /// Each 16 MiB of -I adds a second. What the client has sent behind such a request fails at
    /// once wherever it would have to wait too.
    #[arg(long, value_name = "SECONDS", default_value_t = 10, help_heading = OURS)]
    #[arg(value_parser = value_parser!(u32).range(1..=86_400))]
    pub(super) deadline: u32,

    /// Serve /metrics and /health over HTTP; a port alone means loopback
    ///
    /// It takes 64 connections at once, for 5 seconds each. A request has at most 8 KiB and 64
    /// headers.
    #[arg(long, value_name = "[HOST:]PORT", help_heading = OURS)]
    pub(super) metrics: Option<String>,

    #[command(flatten)]
    pub(super) owner: super::owner::OwnerArgs,

    /// The system log's socket, which gets the head at a stop, and with -d the whole log
    #[arg(long, value_name = "SOCKET", default_value = "/dev/log", help_heading = OURS)]
    pub(super) syslog: PathBuf,

    #[command(flatten)]
    pub(super) store: crate::store::StoreArgs,

    #[command(flatten)]
    pub(super) lacking: Lacking,

    #[command(flatten)]
    _ignored: Ignored,
}

/// Flags that are refused by name, since ignoring them would leave someone unprotected.
#[derive(clap::Args)]
pub(super) struct Lacking {
    #[arg(short = 'S', long, hide = true)]
    pub(super) enable_sasl: bool,
    #[arg(short = 'Y', long, hide = true)]
    pub(super) auth_file: Option<PathBuf>,
    #[arg(short = 'k', long, hide = true)]
    pub(super) lock_memory: bool,
    #[arg(short = 'e', long, hide = true)]
    pub(super) memory_file: Option<PathBuf>,
}

/// Tuning for parts that this server does not have, and switches for what is always off.
#[derive(clap::Args)]
struct Ignored {
    #[arg(short = 'f', long, hide = true)]
    #[arg(value_parser = Trimmed(str::parse::<f64>))]
    slab_growth_factor: Option<f64>,
    #[arg(short = 'n', long, hide = true)]
    #[arg(value_parser = Trimmed(value_parser!(u32)))]
    slab_min_size: Option<u32>,
    #[arg(short = 'N', long, hide = true)]
    #[arg(value_parser = Trimmed(value_parser!(u32)))]
    napi_ids: Option<u32>,
    #[arg(short = 'L', long, hide = true)]
    enable_largepages: bool,
    #[arg(short = 'W', long, hide = true)]
    disable_watch: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Protocol {
    Auto,
    Ascii,
    Binary,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Acknowledge {
    /// Once a new Auth VM holds it
    Sealed,
    /// At once; it can then be rolled back or lost
    Queued,
}
