//! `/metrics` and `/health`: one short request on each connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::error::StartError;
use crate::role::Role;
use crate::{listener, metrics};

const MOST_CONNECTIONS: usize = 64;
const LONGEST_REQUEST: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
const DEADLINE: Duration = Duration::from_secs(5);
const HEALTH_DEADLINE: Duration = Duration::from_secs(2);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// The caller is inside a runtime.
pub(crate) fn bind(config: &Config) -> Result<Option<(SocketAddr, TcpListener)>, StartError> {
    let bind = |address| {
        listener::bind_tcp(address, config.backlog)
            .and_then(|listener| io::Result::Ok((listener.local_addr()?, listener)))
            .map_err(|error| StartError::Listen(Endpoint::Tcp(address), error))
    };
    config.metrics.map(bind).transpose()
}

pub(crate) async fn serve(listener: TcpListener, role: Role) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MOST_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(timeout(DEADLINE, respond(stream, role.clone())));
            }
            Err(_) => tokio::time::sleep(listener::PAUSE).await,
        }
    }
}

async fn respond(mut stream: TcpStream, role: Role) -> io::Result<()> {
    let (method, target) = read_request(&mut stream).await?;
    let (status, kind, body) = match (&*method, target.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => {
            let page = metrics::render(role).await;
            let page = page.map_err(io::Error::other)?;
            ("200 OK", metrics::CONTENT_TYPE, page)
        }
        ("GET" | "HEAD", Some("/health")) => match check_health(&role).await {
            Ok(()) => ("200 OK", PLAIN_TEXT, "ok\n".into()),
            Err(why) => ("503 Service Unavailable", PLAIN_TEXT, why + "\n"),
        },
        _ => (
            "404 Not Found",
            PLAIN_TEXT,
            "see /metrics and /health\n".into(),
        ),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body },
    );
    stream.write_all(response.as_bytes()).await
}

/// Only a server that can answer its clients is well.
async fn check_health(role: &Role) -> Result<(), String> {
    match role {
        Role::Primary(shared) => timeout(HEALTH_DEADLINE, shared.cache.check_health())
            .await
            .map_err(|_| "the Auth VM or the witness has not answered")?
            .map_err(|error| error.to_string()),
        Role::Standby(status) => Err(status.to_string()),
    }
}

/// The method and the target.
async fn read_request(stream: &mut TcpStream) -> io::Result<(String, String)> {
    let (mut bytes, mut stream) = (Vec::new(), stream.take(LONGEST_REQUEST as u64));
    while stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let status = request.parse(&bytes).map_err(io::Error::other)?;
        if let (true, Some(method), Some(path)) =
            (status.is_complete(), request.method, request.path)
        {
            return Ok((method.into(), path.into()));
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
