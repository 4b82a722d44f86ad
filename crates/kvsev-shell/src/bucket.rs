//! All that a store asks of object storage.

use std::io::{self, Read};

/// A set of named objects that outlives any one machine. `kvsev-bucket` has S3 and directories.
///
/// It is not trusted. Whatever it loses, changes, hides or rolls back, the store gives an error and
/// no wrong value. Each call must return within a deadline, and may fail although it had its effect.
pub trait Bucket: Send + Sync {
    /// What errors call it, such as its URL.
    fn name(&self) -> String;

    /// Stores an object whole or not at all, and returns once it lasts. One that exists gives
    /// [`AlreadyExists`](io::ErrorKind::AlreadyExists), unless this `replaces` it.
    fn put(&self, name: &str, bytes: &[u8], replaces: bool) -> io::Result<()>;

    /// An object's bytes, or [`NotFound`](io::ErrorKind::NotFound).
    fn get(&self, name: &str) -> io::Result<Box<dyn Read + Send>>;

    /// The names that sort after `after`, in any order, with their objects' sizes. New ones may lack.
    fn list(&self, after: &str) -> io::Result<Vec<(String, u64)>>;

    /// Removes whichever of these objects exist. There are at most 1,000.
    fn delete(&self, names: &[String]) -> io::Result<()>;
}
