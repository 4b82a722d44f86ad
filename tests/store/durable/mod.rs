//! A store with files: reopened under each anchor, on bad files, and on a disk that fails.

mod anchors;
mod bad_files;
mod bucket;
mod crashes;
mod dropping;
mod faulty_disk;
mod format;
mod guesses;
mod mistakes;
mod patches;
mod space;
mod upkeep;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvsev::{Authority, Builder, Error, FileProblem, Head, OpenError, OwnerKey, Store};
use snp_host::daemon::Daemon;
use tempfile::TempDir;

use crate::faulty_host::FaultyHost;
use crate::witness::Register;

const ANCHORS: [Authority; 3] = [Authority::NamedHead, Authority::AuthVm, Authority::Witness];

type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;
type Contents = BTreeMap<OsString, Vec<u8>>;

/// All that outlives a store's process.
struct Site {
    place: TempDir,
    key: OwnerKey,
    host: FaultyHost,
    daemon: Option<Daemon>,
    witness: Arc<Register>,
}

impl Site {
    fn new() -> Self {
        let mut site = Self {
            place: tempfile::tempdir().unwrap(),
            key: OwnerKey::generate().unwrap(),
            host: FaultyHost::new(),
            daemon: None,
            witness: Arc::default(),
        };
        site.restart_daemon();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.place.path().join(name)
    }

    fn data(&self) -> PathBuf {
        self.path("data")
    }

    fn address(&self) -> String {
        format!("unix:{}", self.path("host.sock").display())
    }

    fn restart_daemon(&mut self) {
        self.daemon = None;
        let address = self.address().parse().unwrap();
        self.daemon = Some(Daemon::start(Arc::new(self.host.clone()), &address).unwrap());
    }

    /// A builder with no anchor.
    fn builder(&self) -> Builder {
        let builder = self.host.builder().directory(self.data());
        builder.owner_key(self.key.clone())
    }

    /// A builder with this anchor alone. `known` is the last head that the caller saw.
    fn under(&self, anchor: Authority, known: Option<Head>) -> Builder {
        match (anchor, known) {
            (Authority::AuthVm, _) => self.builder().connect(self.address()),
            (Authority::Witness, _) => self.witnessed(self.builder()),
            (_, Some(head)) => self.builder().expect_head(head),
            (_, None) => self.builder(),
        }
    }

    fn witnessed(&self, builder: Builder) -> Builder {
        builder
            .witness(self.witness.clone())
            .danger_skip_takeover_wait()
    }

    /// Opens or creates the store, sets "key" to `value`, and closes it.
    fn visit(&self, anchor: Authority, known: Option<Head>, value: &str) -> Head {
        let store = open_or_create(self.under(anchor, known)).unwrap();
        store.insert("key", value).unwrap();
        store.close().unwrap()
    }

    fn contents(&self) -> Contents {
        let entries = fs::read_dir(self.data()).unwrap().map(Result::unwrap);
        let read = |entry: fs::DirEntry| (entry.file_name(), fs::read(entry.path()).unwrap());
        entries
            .filter(|entry| entry.file_name() != "reserve")
            .map(read)
            .collect()
    }

    fn put_back(&self, contents: &Contents) {
        fs::remove_dir_all(self.data()).unwrap();
        fs::create_dir(self.data()).unwrap();
        for (name, bytes) in contents {
            fs::write(self.data().join(name), bytes).unwrap();
        }
    }

    /// The error of an opening, which must leave the files as they were.
    #[track_caller]
    fn refusal(&self, builder: Builder) -> Error {
        let before = self.contents();
        let error = builder.build().unwrap_err();
        assert!(self.contents() == before, "the files changed: {error}");
        error
    }

    #[track_caller]
    fn open_error(&self, builder: Builder) -> OpenError {
        match self.refusal(builder) {
            Error::Open(error) => error,
            other => panic!("expected a refused directory, got {other:?}"),
        }
    }

    /// The name of the file at fault, and its fault.
    #[track_caller]
    fn file_error(&self, builder: Builder) -> (OsString, FileProblem) {
        match self.refusal(builder) {
            Error::File(error) => (file_name(error.path()), error.problem().clone()),
            other => panic!("expected a refused file, got {other:?}"),
        }
    }
}

fn open_or_create(builder: Builder) -> Result<Store, Error> {
    match builder.clone().build() {
        Err(Error::Open(OpenError::NoStore(_))) => builder.create(),
        opened => opened,
    }
}

fn pairs(store: &Store) -> Pairs {
    store.range(..).map(Result::unwrap).collect()
}

fn file_name(path: &Path) -> OsString {
    path.file_name().unwrap().into()
}
