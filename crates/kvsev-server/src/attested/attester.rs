//! Where the server's reports come from.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use kvsev_wire::attested::{Reply, Stage};
use parking_lot::Mutex;

use super::guest::Guest;
use super::pace::Pace;
use super::software::Software;
use super::{Evidence, failed};
use crate::errands::Errands;

/// A host can hold each report back for a minute. Requests that waited behind it for longer than
/// this would pile up, and be served after their clients had left.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

enum Source {
    Guest(Guest),
    Software(Box<Software>),
}

/// Gives the server's evidence to clients that ask. `Display` says what that evidence is worth.
#[derive(Clone)]
pub struct Attester(Arc<Inner>);

struct Inner {
    source: Mutex<Source>,
    software_sp_pin: Option<[u8; 32]>,
    pace: Mutex<Pace>,
    /// Requests wait here, so that a slow Secure Processor holds up one thread and no more.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Attester {
    /// Asks AMD's Secure Processor, through configfs-tsm, `/dev/sev-guest` or Azure's vTPM.
    ///
    /// Call it before giving up root. If this VM has none, each request gets an error that says so.
    ///
    /// Only configfs-tsm brings the host's certificates, and only the two devices still work once
    /// root is given up. Azure's metadata service is never asked.
    pub fn snp_guest() -> Self {
        Self::snp_guest_under(Path::new("/"))
    }

    /// The same, with `dev` and `sys` in another folder.
    pub fn snp_guest_under(root: &Path) -> Self {
        Self::new(Source::Guest(Guest::open(root)), None)
    }

    /// Asks a new software Secure Processor. No hardware vouches for its reports.
    ///
    /// They measure nothing, and its [pin](Self::software_sp_pin) only names this process.
    pub fn software() -> io::Result<Self> {
        let software = Software::launch()?;
        let pin = software.pin();
        Ok(Self::new(Source::Software(Box::new(software)), Some(pin)))
    }

    fn new(source: Source, software_sp_pin: Option<[u8; 32]>) -> Self {
        Self(Arc::new(Inner {
            source: Mutex::new(source),
            software_sp_pin,
            pace: Mutex::default(),
            turn: Arc::default(),
        }))
    }

    /// The SHA-256 of the software Secure Processor's root, which its clients must name.
    pub fn software_sp_pin(&self) -> Option<[u8; 32]> {
        self.0.software_sp_pin
    }

    /// Gets a report over `report_data`. It blocks, and is not rate-limited.
    pub fn evidence(&self, report_data: [u8; 64]) -> io::Result<Evidence> {
        match &mut *self.0.source.lock() {
            Source::Guest(guest) => guest.evidence(report_data),
            Source::Software(software) => software.evidence(report_data),
        }
    }

    /// The reply to a client's request for evidence.
    pub(crate) async fn reply(
        &self,
        stage: Stage,
        store_id: [u8; 32],
        report_data: [u8; 64],
    ) -> Vec<u8> {
        if !self.0.pace.lock().admits(Instant::now()) {
            return Reply::Busy.encode();
        }
        let (attester, turn) = (self.clone(), Arc::clone(&self.0.turn).lock_owned());
        let Ok(turn) = tokio::time::timeout(LONGEST_WAIT, turn).await else {
            return Reply::Busy.encode();
        };
        let Ok(errands) = Errands::start(1) else {
            return Reply::Busy.encode();
        };
        let asked = errands.run(move || {
            let _turn = turn;
            attester.evidence(report_data)
        });
        match asked.await {
            Ok(Evidence {
                report,
                quote: Some(quote),
                ..
            }) => Reply::VtpmEvidence {
                stage,
                store_id,
                hcl_report: &report,
                quote,
            }
            .encode(),
            Ok(evidence) => Reply::Evidence {
                stage,
                store_id,
                report: &evidence.report,
                certificates: evidence.certificates.iter().map(Vec::as_slice).collect(),
            }
            .encode(),
            Err(error) => failed(format_args!("it cannot get a report: {error}")),
        }
    }
}

impl fmt::Display for Attester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.software_sp_pin {
            Some(_) => f.write_str("a software Secure Processor; no hardware vouches for it"),
            None => f.write_str("AMD's Secure Processor"),
        }
    }
}

impl fmt::Debug for Attester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attester({self})")
    }
}
