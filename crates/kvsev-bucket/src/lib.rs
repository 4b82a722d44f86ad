//! A [`Bucket`] in S3, in a directory, or in anything else that the [`object_store`] crate reaches.
//!
//! ```no_run
//! # fn run(key: kvsev::OwnerKey, etcd: std::sync::Arc<dyn kvsev::Witness>) -> Result<(), Box<dyn std::error::Error>> {
//! let store = kvsev::Store::builder()
//!     .bucket(kvsev_bucket::open("s3://shop/orders")?)
//!     .owner_key(key)
//!     .witness(etcd)
//!     .build()?;
//! # Ok(()) }
//! ```
//!
//! Each bucket has a thread and a runtime of its own, so its caller needs none.
//!
//! # Deadlines and limits
//!
//! A request to S3 is retried for 2.5 seconds. Any request has 5 seconds in all, and one more for
//! each 256 KiB. After that a store's write is `NotApplied`, even if its record did arrive. Reads
//! go on, since they ask nothing of the bucket.
//!
//! A prefix holds at most 2<sup>23</sup> objects, which must be listed within 30 minutes. Any reply
//! from S3 but an object's bytes has at most 8 MiB.
//!
//! This is tested with SeaweedFS and with directories. **Amazon's S3 has not been tried.**

#![forbid(unsafe_code)]

mod address;
mod blocking;
mod limit;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use kvsev::Bucket;
pub use object_store;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};

use crate::address::Address;
use crate::blocking::Blocking;

/// Why a bucket cannot be used. Nothing has been sent to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The URL is malformed.
    #[error("expected s3://BUCKET/PREFIX or file:///PATH: {0}")]
    Url(&'static str),
    /// The settings of S3 cannot work.
    #[error("{0}")]
    Settings(String),
    /// The operating system refused a thread.
    #[error("cannot start a thread: {0}")]
    NoThread(String),
}

/// The bucket at `s3://BUCKET/PREFIX` or `file:///PATH`. Nothing is sent until it is used.
///
/// S3's settings come from the environment, as [`AmazonS3Builder::from_env`] has it: `AWS_REGION`,
/// `AWS_ENDPOINT_URL`, `AWS_ALLOW_HTTP`, and `AWS_ACCESS_KEY_ID` with `AWS_SECRET_ACCESS_KEY`.
/// Without a key it takes a web identity, a container's role or the instance's. It reads no
/// `~/.aws`. The service must honour `If-None-Match`.
///
/// A directory, such as a shared mount, needs hard links. Each object in it is synced.
///
/// ```
/// let bucket = kvsev_bucket::open("file:///mnt/shared/orders")?;
/// let builder = kvsev::Store::builder().bucket(bucket);
/// # Ok::<(), kvsev_bucket::ConfigError>(())
/// ```
pub fn open(url: &str) -> Result<Arc<dyn Bucket>, ConfigError> {
    open_with(url, AmazonS3Builder::from_env())
}

/// The same with other settings for S3. The URL names the bucket, and retries and timeouts are this crate's.
///
/// If this process has no default cryptography for rustls yet, that becomes ring.
pub fn open_with(url: &str, s3: AmazonS3Builder) -> Result<Arc<dyn Bucket>, ConfigError> {
    let Address {
        name,
        bucket,
        prefix,
    } = Address::parse(url)?;
    let Some(bucket) = bucket else {
        return of(
            Arc::new(LocalFileSystem::new().with_fsync(true)),
            prefix,
            &name,
        );
    };
    settings::check(&s3).map_err(ConfigError::Settings)?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry = RetryConfig {
        backoff: BackoffConfig {
            init_backoff: Duration::from_millis(25),
            max_backoff: Duration::from_millis(500),
            base: 2.0,
        },
        max_retries: 30,
        // Within the deadline, so that a caller hears the cause.
        retry_timeout: blocking::DEADLINE / 2,
    };
    let s3 = (s3.with_bucket_name(bucket).with_retry(retry))
        // A large object needs longer, and has a deadline of its own.
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1h")
        .with_http_connector(limit::Connector);
    let s3 = s3
        .build()
        .map_err(|error| ConfigError::Settings(error.to_string()))?;
    of(Arc::new(s3), prefix, &name)
}

/// The objects under `prefix` in any other store, such as Azure's or Google's. Errors call it `name`.
///
/// The store must have [`PutMode::Create`](object_store::PutMode::Create), and what it acknowledges must last.
///
/// ```
/// use std::sync::Arc;
///
/// use kvsev_bucket::object_store::memory::InMemory;
///
/// let bucket = kvsev_bucket::of(Arc::new(InMemory::new()), "orders".into(), "a test's bucket")?;
/// # Ok::<(), kvsev_bucket::ConfigError>(())
/// ```
pub fn of(
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    name: &str,
) -> Result<Arc<dyn Bucket>, ConfigError> {
    let bucket = Blocking::new(store, prefix, name);
    Ok(Arc::new(bucket.map_err(|error| {
        ConfigError::NoThread(error.to_string())
    })?))
}
