//! An HTTP service whose balances and single-use tokens cannot be rolled back unnoticed.
//!
//! It has no authentication, so it listens on loopback alone. Without a port, it picks one.
//!
//! ```text
//! cargo run --release --bin bank -- 3000
//!
//! curl localhost:3000/accounts --json '{"name": "a", "balance": 100}'
//! curl localhost:3000/accounts --json '{"name": "b", "balance": 0}'
//! curl localhost:3000/transfers --json '{"from": "a", "to": "b", "amount": 30}'
//! token=$(curl localhost:3000/tokens --json '{"from": "a", "amount": 5}')
//! curl localhost:3000/tokens/$token --json '{"to": "b"}'
//! curl localhost:3000/accounts/b
//! curl localhost:3000/total
//! ```

#![forbid(unsafe_code)]

mod problem;
mod routes;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use kvsev::Store;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// How long a slow client can hold up the stop.
const GRACE: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let port = std::env::args().nth(1).map_or(Ok(0), |port| port.parse());
    let port: u16 = port.context("usage: bank [PORT]")?;
    let store = Store::builder()
        .on_alarm(|error| eprintln!("ALARM: {error}"))
        .build_async()
        .await?;

    // Caught from before the address is known, so that no early signal is fatal.
    let (stop, same_stop) = (stop_signal()?, stop_signal()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    println!("{}", store.protection());
    println!("listening on http://{}", listener.local_addr()?);

    let server = axum::serve(listener, routes::router(store.clone()));
    tokio::select! {
        served = server.with_graceful_shutdown(stop) => served?,
        () = async { same_stop.await; tokio::time::sleep(GRACE).await } => {}
    }

    // This seals every write that is still queued, even one whose client has left.
    let head = store.close().await?;
    Ok(writeln!(io::stdout(), "final head {head}")?)
}

/// Waits for SIGTERM or Ctrl-C.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
