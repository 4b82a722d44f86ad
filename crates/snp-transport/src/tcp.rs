//! The TCP connections that carry TLS.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::mpsc,
    thread,
    time::Duration,
};

use socket2::{Socket, TcpKeepalive};

use super::{Deadline, socket};

/// How long a peer may acknowledge nothing before its connection is cut.
const SILENCE: Duration = Duration::from_secs(30);

pub(crate) fn connect(host: &str, port: u16, deadline: Deadline) -> io::Result<Socket> {
    let addresses = resolve(host, port, deadline)?;
    let mut outcome = Err(io::Error::other("its name has no address"));
    for (address, untried) in addresses.iter().zip((1..=addresses.len()).rev()) {
        // An address that swallows packets must leave time for the others.
        let share = deadline.left() / u32::try_from(untried).unwrap_or(u32::MAX);
        outcome = socket::connect(&(*address).into(), Deadline::after(share));
        if outcome.is_ok() {
            break;
        }
    }
    let socket = outcome?;
    tune_tcp(&socket)?;
    Ok(socket)
}

/// The resolver knows no deadline, so it runs on a thread that can be left behind.
fn resolve(host: &str, port: u16, deadline: Deadline) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let (name, (answer, answered)) = ((host.to_owned(), port), mpsc::channel());
    let look_up = move || answer.send(name.to_socket_addrs().map(Iterator::collect));
    thread::Builder::new().spawn(look_up)?;
    let found = answered.recv_timeout(deadline.left());
    found.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}

/// Sends short messages at once, and cuts the connection when its peer has been silent for 30 s.
pub fn tune_tcp(socket: &Socket) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(SILENCE / 2);
    socket.set_tcp_keepalive(&probes.with_interval(SILENCE / 6).with_retries(3))?;
    // No probes are sent while data waits to be acknowledged.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    socket.set_tcp_nodelay(true)
}
