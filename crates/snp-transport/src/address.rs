//! Where a daemon listens.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    path::PathBuf,
    str::FromStr,
};

/// The context ids that have names, from `linux/vm_sockets.h`.
const NAMED_CIDS: [(&str, u32); 2] = [("host", 2), ("any", u32::MAX)];

/// Where a daemon listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// A Unix socket's file, written `unix:PATH`.
    Unix(PathBuf),
    /// A port between a VM and its host, written `vsock:CID:PORT`.
    Vsock {
        /// The daemon's context id: `host` from inside a VM, or `any` to listen on.
        cid: u32,
        /// Its port.
        port: u32,
    },
    /// A TCP port with mutual TLS, written `tls:HOST:PORT`.
    Tls {
        /// A DNS name or an IP address. A client demands it of the daemon's certificate.
        host: String,
        /// Its port.
        port: u16,
    },
}

/// The text is no [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a host's address, which has the form unix:PATH, vsock:CID:PORT or tls:HOST:PORT"
)]
pub struct AddressError(String);

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let address = match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() && !path.contains('\0') => {
                Some(Self::Unix(path.into()))
            }
            Some(("vsock", rest)) => vsock(rest),
            Some(("tls", rest)) => tls(rest),
            _ => None,
        };
        address.ok_or_else(|| AddressError(text.into()))
    }
}

fn vsock(text: &str) -> Option<Address> {
    let (cid, port) = text.split_once(':')?;
    let named = NAMED_CIDS.iter().find(|(name, _)| *name == cid);
    Some(Address::Vsock {
        cid: named.map(|(_, cid)| *cid).or(cid.parse().ok())?,
        port: port.parse().ok()?,
    })
}

fn tls(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let host = match host.strip_prefix('[') {
        Some(rest) => rest
            .strip_suffix(']')?
            .parse::<Ipv6Addr>()
            .ok()?
            .to_string(),
        None if !host.is_empty() && host.chars().all(in_name) => host.into(),
        None => return None,
    };
    let port = port.parse().ok()?;
    Some(Address::Tls { host, port })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Vsock { cid, port } => match NAMED_CIDS.iter().find(|(_, named)| named == cid) {
                Some((name, _)) => write!(f, "vsock:{name}:{port}"),
                None => write!(f, "vsock:{cid}:{port}"),
            },
            Self::Tls { host, port } => match host.parse() {
                Ok(IpAddr::V6(_)) => write!(f, "tls:[{host}]:{port}"),
                _ => write!(f, "tls:{host}:{port}"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_prints_as_it_was_written() {
        for text in [
            "unix:/run/host.sock",
            "unix:a b:c.sock",
            "vsock:host:7443",
            "vsock:any:7443",
            "vsock:3:70000",
            "tls:host.example:7443",
            "tls:192.0.2.1:7443",
            "tls:[2001:db8::1]:7443",
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!(
            "vsock:host:1".parse(),
            Ok(Address::Vsock { cid: 2, port: 1 })
        );
    }

    #[test]
    fn other_text_is_shown_the_forms() {
        for text in [
            "",
            "unix:",
            "/run/host.sock",
            "tcp:name:1",
            "unix:\0abstract",
            "vsock:7443",
            "vsock:guest:1",
            "tls::1",
            "tls:name",
            "tls:name:65536",
            "tls://name:1",
            "tls:2001:db8::1:1",
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(error.to_string().ends_with("tls:HOST:PORT"), "{text:?}");
        }
    }
}
