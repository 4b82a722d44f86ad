//! Waits for an `object_store`'s futures on the caller's thread, each with a deadline.

use std::io::{self, ErrorKind, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use kvsev::Bucket;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode};
use tokio::runtime::{Handle, Runtime};

use crate::limit::Streamed;

/// For one request with its retries, and for each page of a listing.
pub(crate) const DEADLINE: Duration = Duration::from_secs(5);
/// An object gets one more second for so many bytes.
const SLOWEST: u64 = 256 << 10;
/// A store has a few thousand, and one more for each 4 KiB of its data.
const MOST_OBJECTS: usize = 1 << 23;
const LONGEST_LISTING: Duration = Duration::from_secs(1800);
/// No store's object has a longer one.
const LONGEST_NAME: usize = 128;
const LONGEST_QUOTE: usize = 600;

pub(crate) struct Blocking {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    name: String,
    handle: Handle,
    runtime: Option<Runtime>,
}

fn deadline_for(bytes: usize) -> Duration {
    DEADLINE + Duration::from_secs(bytes as u64 / SLOWEST)
}

/// This works inside another runtime too, where `Handle::block_on` would panic.
fn wait<T>(
    handle: &Handle,
    deadline: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> io::Result<T> {
    let _inside = handle.enter();
    let timed = tokio::task::unconstrained(tokio::time::timeout(deadline, work));
    let late = |_| io::Error::new(ErrorKind::TimedOut, "the bucket has not answered in time");
    // `object_store` unwraps some parts of a reply, such as the keys in a deletion's.
    let outcome = catch_unwind(AssertUnwindSafe(|| pollster::block_on(timed)));
    let outcome = outcome.map_err(|_| io::Error::other("the bucket's reply is not S3's"))?;
    outcome.map_err(late)?.map_err(explain)
}

/// The server has chosen some of the text.
fn explain(error: Error) -> io::Error {
    let kind = match error {
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ => ErrorKind::Other,
    };
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let (mut text, root) = (error.to_string(), causes.last().map(ToString::to_string));
    if let Some(root) = root.filter(|root| !text.contains(root)) {
        text = format!("{text}: {root}");
    }
    // After its message, S3 repeats a token or a signature that it has refused.
    let text = text.split("</Message>").next().unwrap_or_default();
    let plain = |letter: char| if letter.is_control() { ' ' } else { letter };
    io::Error::new(
        kind,
        String::from_iter(text.chars().take(LONGEST_QUOTE).map(plain)),
    )
}

impl Blocking {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, prefix: Path, name: &str) -> io::Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = (runtime
            .worker_threads(1)
            .thread_name("kvsev-bucket")
            .enable_all())
        .build()?;
        Ok(Self {
            store,
            prefix,
            name: name.into(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        // A plain drop would panic inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Bucket for Blocking {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn put(&self, name: &str, bytes: &[u8], replaces: bool) -> io::Result<()> {
        let mode = if replaces {
            PutMode::Overwrite
        } else {
            PutMode::Create
        };
        let path = self.path(name);
        let put = self
            .store
            .put_opts(&path, bytes.to_vec().into(), mode.into());
        wait(&self.handle, deadline_for(bytes.len()), put).map(drop)
    }

    fn get(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let (path, mut options) = (self.path(name), GetOptions::default());
        options.extensions.insert(Streamed);
        let found = wait(&self.handle, DEADLINE, self.store.get_opts(&path, options))?;
        Ok(Box::new(Download {
            handle: self.handle.clone(),
            rest: found.into_stream().fuse().boxed(),
            chunk: Bytes::new(),
            received: 0,
            waited: Duration::ZERO,
        }))
    }

    fn list(&self, after: &str) -> io::Result<Vec<(String, u64)>> {
        let (_inside, began) = (self.handle.enter(), Instant::now());
        let mut objects = match after {
            "" => self.store.list(Some(&self.prefix)),
            _ => (self.store).list_with_offset(Some(&self.prefix), &self.path(after)),
        };
        let mut found = Vec::new();
        while let Some(object) = wait(&self.handle, DEADLINE, objects.try_next())? {
            if found.len() == MOST_OBJECTS || began.elapsed() > LONGEST_LISTING {
                return Err(io::Error::other("its listing does not end"));
            }
            let name = object.location.filename().unwrap_or_default();
            if name.len() <= LONGEST_NAME && object.location == self.path(name) {
                found.push((name.into(), object.size));
            }
        }
        Ok(found)
    }

    fn delete(&self, names: &[String]) -> io::Result<()> {
        let _inside = self.handle.enter();
        let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(name))));
        let deleted = self.store.delete_stream(stream::iter(paths).boxed());
        let all = deleted.map(|outcome| match outcome {
            Err(Error::NotFound { .. }) => Ok(()),
            other => other.map(drop),
        });
        // Some servers delete one by one.
        wait(&self.handle, 6 * DEADLINE, all.try_collect())
    }
}

struct Download {
    handle: Handle,
    rest: BoxStream<'static, Result<Bytes, Error>>,
    chunk: Bytes,
    received: usize,
    waited: Duration,
}

impl Read for Download {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let (began, left) = (
                Instant::now(),
                deadline_for(self.received).saturating_sub(self.waited),
            );
            let Some(chunk) = wait(&self.handle, left.min(DEADLINE), self.rest.try_next())? else {
                break;
            };
            self.waited += began.elapsed();
            (self.received, self.chunk) = (self.received + chunk.len(), chunk);
        }
        (&mut self.chunk).reader().read(bytes)
    }
}
