//! Carries out the requests that are about the server.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::errands::Errands;
use crate::protocol::{Admin, AdminReply};
use crate::shared::Shared;
use crate::stats::report::report;

/// Breaks if the connection is to end without a reply.
pub(super) async fn administer(
    request: Admin,
    shared: Arc<Shared>,
) -> io::Result<ControlFlow<(), AdminReply>> {
    Ok(Continue(match request {
        Admin::Stats(group) => AdminReply::Stats(report(group, &shared).await),
        Admin::ResetStats => {
            shared.stats.reset();
            AdminReply::Line("RESET")
        }
        Admin::TrackPrefixes(enabled) => {
            shared.stats.prefixes.enable(enabled);
            AdminReply::Line("OK")
        }
        Admin::DumpPrefixes if !shared.config.allow_dump => {
            AdminReply::Line("CLIENT_ERROR stats detail dump not allowed")
        }
        Admin::DumpPrefixes => AdminReply::Dump(shared.stats.prefixes.dump()),
        // It takes more than one reply, so the connection has seen to it.
        Admin::DumpKeys(_) => AdminReply::Line("ERROR"),
        Admin::MemoryLimit { mebibytes } => AdminReply::Line(set_limit(&shared, mebibytes)),
        Admin::RefreshCertificates => {
            AdminReply::Line(Errands::start(1)?.run(move || refresh(&shared)).await)
        }
        Admin::Shutdown { .. } if !shared.config.allow_shutdown => {
            AdminReply::Line("SERVER_ERROR: shutdown not enabled")
        }
        Admin::Shutdown {
            mode_is_valid: false,
        } => AdminReply::Line("CLIENT_ERROR invalid shutdown mode"),
        Admin::Shutdown { .. } => {
            shared.stop();
            return Ok(Break(()));
        }
    }))
}

fn set_limit(shared: &Shared, mebibytes: u32) -> &'static str {
    match mebibytes {
        ..8 => "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m",
        1_000_000_001.. => "MEMLIMIT_ADJUST_FAILED input value is megabytes not bytes",
        _ if shared.cache.set_limit((mebibytes as usize) << 20) => "OK",
        _ => "MEMLIMIT_ADJUST_FAILED out of bounds or unable to adjust",
    }
}

fn refresh(shared: &Shared) -> &'static str {
    match shared.tls.as_ref().map(|tls| tls.refresh()) {
        None => "ERROR",
        Some(Ok(())) => "OK",
        Some(Err(error)) => {
            tracing::warn!("{error}");
            "SERVER_ERROR cannot load the certificates; the old ones stay in use"
        }
    }
}
