//! A [`Witness`] in etcd 3.4 or later, reached through its JSON gateway.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! let witness = kvsev_etcd::Etcd::builder("etcd://a:2379,b:2379,c:2379/orders".parse()?)
//!     .trust(&std::fs::read("etcd-ca.pem")?)?
//!     .login("orders", &std::env::var("ETCD_PASSWORD")?)
//!     .build()?;
//! let store = kvsev::Store::builder().witness(Arc::new(witness)).build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each store needs a name of its own, and a new store needs one that holds no head. So a store
//! without files needs a new name at each start. `etcdctl del --prefix kvsev/NAME/` frees a name.
//!
//! # Running the cluster
//!
//! **Compact the history.** Every exchange passes through etcd's consensus. A check adds no
//! revision, but a swap does, and a full etcd stops the store. Run it with `--auto-compaction-mode
//! revision --auto-compaction-retention 10000`. This crate never compacts a cluster, since others
//! may share it. It reads each member's `/metrics` every 30 seconds, or sooner under a small quota,
//! and warns through `tracing` from half of the quota on, or if it cannot tell.
//! [`Witness::fullness`] gives the fullest member's share.
//!
//! **Never restore etcd from a snapshot** under running stores: they stop with
//! [`kvsev::Error::Superseded`].
//!
//! etcd 3.4 turns its gateway off under `--config-file`, unless the file has `enable-grpc-gateway:
//! true`. A reply must be under 64 KiB.

#![forbid(unsafe_code)]

mod address;
mod builder;
mod echo;
mod error;
mod gateway;
mod gauge;
mod register;
mod seat;

use std::fmt;
use std::sync::Arc;

use kvsev::{Head, Seat, Testimony, Witness, WitnessError, WitnessRecord};

pub use crate::address::Address;
pub use crate::builder::Builder;
pub use crate::error::ConfigError;
use crate::gateway::Gateway;
use crate::gauge::Gauge;
use crate::register::{Exchange, Register};
use crate::seat::Candidate;

/// One store's register in one etcd cluster.
pub struct Etcd {
    register: Register,
    gateway: Arc<Gateway>,
    gauge: Arc<Gauge>,
}

impl Etcd {
    /// Starts from no TLS, no login and a deadline of 5 seconds.
    ///
    /// ```
    /// let local = kvsev_etcd::Etcd::builder("etcd://127.0.0.1:2379/test".parse()?).build()?;
    /// # Ok::<(), kvsev_etcd::ConfigError>(())
    /// ```
    pub fn builder(address: Address) -> Builder {
        Builder::new(address)
    }

    fn transact(
        &self,
        exchange: Exchange,
        transaction: &serde_json::Value,
    ) -> Result<Testimony, WitnessError> {
        let reply = self.gateway.call("kv/txn", &transaction.to_string());
        self.gauge
            .count_exchange(exchange == Exchange::Swap, reply.is_ok());
        self.register.testimony(exchange, &reply?)
    }
}

impl Witness for Etcd {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        self.transact(Exchange::Check, &self.register.read(challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        self.transact(
            Exchange::Swap,
            &self.register.swap(expected, new, challenge),
        )
    }

    fn fullness(&self) -> Option<f64> {
        self.gauge.fullness()
    }

    fn seat(&self) -> Option<Box<dyn Seat>> {
        Some(Box::new(Candidate::new(
            self.gateway.clone(),
            &self.register,
        )))
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut etcd = f.debug_struct("Etcd");
        etcd.field("register", &self.register)
            .finish_non_exhaustive()
    }
}
